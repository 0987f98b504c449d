//! The console's clients: a script with a key, and a browser that keeps cookies and runs nothing.

use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex};

use regex::Regex;
use url::form_urlencoded;

use super::{Answer, Client, Gateway, Setup, Value, json};

/// The entry of a console key whose text is its subject.
pub(crate) fn console_key(subject: &str, role: &str) -> Value {
    let hash = const_hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, subject.as_bytes()));
    json!({ "subject": subject, "sha256": hash, "roles": [role] })
}

impl Setup {
    /// Adds a console. Its keys are `operator`, `auditor`, and `manager` and `manager-2`, who have the role `manager`.
    pub(crate) fn console(self) -> Self {
        let people =
            [("operator", "platform"), ("auditor", "security"), ("manager", "manager"), ("manager-2", "manager")];
        self.config(json!({ "console": {
            "api_keys": people.map(|(subject, role)| console_key(subject, role)),
            "operators": { "roles": ["platform"] },
            "auditors": { "roles": ["security"] },
        } }))
    }
}

impl Gateway {
    pub(crate) fn api(&self, key: &str) -> Api {
        Api(Client::new(&self.base, key))
    }

    /// A browser in which the holder of a console key has signed in.
    pub(crate) async fn signed_in(&self, key: &str) -> Browser {
        let browser = Browser::new(&self.base);
        browser.post("/console/login", &[("key", key)]).await.with_status(303);
        browser
    }
}

/// A client of `/api`. It holds every response to the OpenAPI document that the gateway serves.
pub(crate) struct Api(Client);

impl Api {
    /// `path` is what follows `/api`.
    pub(crate) async fn get(&self, path: &str) -> Answer {
        self.checked("get", path, self.at(path).verb("GET").await).await
    }

    pub(crate) async fn post(&self, path: &str, body: Value) -> Answer {
        self.checked("post", path, self.at(path).raw(body.to_string()).await).await
    }

    pub(crate) fn at(&self, path: &str) -> Client {
        self.0.at(format!("{}/api{path}", self.0.url))
    }

    async fn checked(&self, method: &str, path: &str, answer: Answer) -> Answer {
        let document = self.at("/openapi.json").verb("GET").await.body;
        let path = format!("/api{}", path.split('?').next().unwrap());
        let fits = |template: &str| {
            let same = |(wanted, given): (&str, &str)| wanted == given || wanted.starts_with('{');
            template.split('/').count() == path.split('/').count() && template.split('/').zip(path.split('/')).all(same)
        };
        let mut paths = document["paths"].as_object().unwrap().iter();
        let operation = paths.find_map(|(template, item)| item.get(method).filter(|_| fits(template)));
        let responses = &operation.unwrap_or_else(|| panic!("the document lacks {method} {path}"))["responses"];
        let status = if [413, 503].contains(&answer.status) { "default".to_owned() } else { answer.status.to_string() };
        let mut response = responses.get(&status).unwrap_or_else(|| panic!("the document lacks {status} for {path}"));
        if let Some(reference) = response["$ref"].as_str() {
            response = document.pointer(&reference[1..]).unwrap();
        }
        let mut schema = response["content"]["application/json"]["schema"].clone();
        schema["components"] = document["components"].clone();
        let validator = jsonschema::draft202012::options().should_validate_formats(true).build(&schema).unwrap();
        if let Err(error) = validator.validate(&answer.body) {
            panic!("{method} {path} is not as the document says: {error}\n{}", answer.text);
        }
        answer
    }
}

pub(crate) struct Browser {
    client: Client,
    cookies: Mutex<BTreeMap<String, String>>,
}

impl Browser {
    pub(crate) fn new(base: &str) -> Self {
        Self { client: Client::new(base, ""), cookies: Mutex::default() }
    }

    /// A browser with a copy of the cookies, which talks to `base`.
    pub(crate) fn copy_at(&self, base: &str) -> Self {
        Self { client: self.client.at(base.to_owned()), cookies: Mutex::new(self.cookies.lock().unwrap().clone()) }
    }

    /// A copy that also sends this header.
    pub(crate) fn header(&self, name: &str, value: &str) -> Self {
        Self { client: self.client.header(name, value), ..self.copy_at("") }
    }

    /// `address` is a path or a whole URL. A redirect is not followed.
    pub(crate) async fn get(&self, address: &str) -> Answer {
        self.keep_cookies(self.at(address).verb("GET").await)
    }

    /// Posts these fields and no others.
    pub(crate) async fn post(&self, path: &str, fields: &[(&str, &str)]) -> Answer {
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        self.keep_cookies(self.at(path).header("content-type", "application/x-www-form-urlencoded").raw(form).await)
    }

    /// Posts a form with the session's token.
    pub(crate) async fn submit(&self, path: &str, fields: &[(&str, &str)]) -> Answer {
        let token = self.form_token().await;
        self.post(path, &[fields, &[("form_token", &token)]].concat()).await
    }

    /// Every page has the token in its form for signing out, also the one for an unknown address.
    pub(crate) async fn form_token(&self) -> String {
        static TOKEN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"name="form_token" value="(\w+)""#).unwrap());
        let page = self.get("/console/no-such-page").await;
        TOKEN.captures(&page.text).unwrap_or_else(|| panic!("no form token: {page:?}"))[1].to_owned()
    }

    /// A client for `address` that sends the cookies.
    pub(crate) fn at(&self, address: &str) -> Client {
        let cookies =
            Vec::from_iter(self.cookies.lock().unwrap().iter().map(|(name, value)| format!("{name}={value}")));
        let url = if address.starts_with('/') { format!("{}{address}", self.client.url) } else { address.to_owned() };
        self.client.at(url).header("cookie", &cookies.join("; "))
    }

    fn keep_cookies(&self, answer: Answer) -> Answer {
        let mut cookies = self.cookies.lock().unwrap();
        for line in answer.headers.get_all("set-cookie") {
            match line.to_str().unwrap().split(';').next().unwrap().split_once('=').unwrap() {
                (name, "") => cookies.remove(name),
                (name, value) => cookies.insert(name.to_owned(), value.to_owned()),
            };
        }
        answer
    }
}
