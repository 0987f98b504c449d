//! Writes the API's OpenAPI document from its routes and their handlers' types.

use http::Method;
use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::error::ConsoleError;
use super::route::{Description, Route, parameter_name};

const ERRORS: [(&str, &str); 6] = [
    ("400", "The query or the body is not understood."),
    ("401", "There is no credential, or it is not one of the console's."),
    ("403", "This person may not do this, or the request came from another site."),
    ("404", "Nothing has this id."),
    ("409", "The state of the thing does not allow this change."),
    ("default", "Any other failure, such as 413 for a large body, or 503 while the store cannot be reached."),
];

pub(super) fn document(routes: &[Route]) -> Value {
    let settings = SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
    let mut inputs = settings.clone().with(|it| it.inline_subschemas = true).for_deserialize().into_generator();
    let mut outputs = settings.for_serialize().into_generator();
    let mut paths = json!({});
    for route in routes {
        if let Some(description) = &route.description {
            let method = route.method.as_str().to_lowercase();
            paths[route.full_path()][method] = operation(route, description, &mut inputs, &mut outputs);
        }
    }
    let error = outputs.subschema_for::<ConsoleError>();
    let errors =
        ERRORS.map(|(status, text)| (status, json!({ "description": text, "content": as_json(json!(error)) })));
    json!({
        "openapi": "3.1.0",
        "info": { "title": "toolgate console API", "version": "1", "description": "Paths are under the gateway's `public_url`." },
        "security": [{ "consoleKey": [] }],
        "paths": paths,
        "components": {
            "securitySchemes": {
                "consoleKey": { "type": "http", "scheme": "bearer", "description": "A key from `console.api_keys`." },
            },
            "responses": Value::from_iter(errors),
            "schemas": outputs.take_definitions(true),
        },
    })
}

fn operation(
    route: &Route,
    description: &Description,
    inputs: &mut SchemaGenerator,
    outputs: &mut SchemaGenerator,
) -> Value {
    let mut input = (description.input)(inputs).to_value();
    let mut parameters = Vec::from_iter(route.path.split('/').filter_map(parameter_name).map(path_parameter));
    let names_one_thing = !parameters.is_empty();
    let is_change = route.method == Method::POST;
    let words = route.path.split(['/', '{', '}', '-']).filter(|word| !word.is_empty());
    let mut operation = json!({
        "operationId": words.fold(route.method.as_str().to_lowercase(), |id, word| format!("{id}_{word}")),
        "summary": description.summary,
        "description": format!("For {}.", route.role.holders()),
    });
    if is_change {
        input["additionalProperties"] = false.into();
        operation["requestBody"] = json!({ "required": input.get("required").is_some(), "content": as_json(input) });
    } else {
        parameters.extend(query_parameters(&input));
    }
    if !parameters.is_empty() {
        operation["parameters"] = parameters.into();
    }
    let output = (description.output)(outputs).to_value();
    operation["responses"]["200"] = json!({ "description": "Success.", "content": as_json(output) });
    for (status, _) in ERRORS {
        let is_possible = match status {
            "404" => names_one_thing || is_change,
            "409" => is_change,
            _ => true,
        };
        if is_possible {
            operation["responses"][status] = json!({ "$ref": format!("#/components/responses/{status}") });
        }
    }
    operation
}

fn path_parameter(name: &str) -> Value {
    json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string" } })
}

fn query_parameters(input: &Value) -> impl Iterator<Item = Value> {
    input["properties"].as_object().into_iter().flatten().map(|(name, schema)| {
        let is_required = input["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
        json!({ "name": name, "in": "query", "required": is_required, "schema": schema })
    })
}

fn as_json(schema: Value) -> Value {
    json!({ "application/json": { "schema": schema } })
}
