//! What each part of a message is for, which decides how it is filtered.
//!
//! A field named `text` or `name` must not break the protocol's members of those names. So the members that MCP defines
//! are listed here, and any other member is the server's data.

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    /// A result, an error, or the parameters of a notification or a question.
    Message,
    /// A content block, a resource's contents, or a message of a prompt.
    Block,
    /// A result's questions, by keys that the answers must repeat.
    Questions,
    Meta,
    /// The server's own JSON. Its members are fields.
    Data,
    /// Text for the model, which may hold JSON or show a field in some other way.
    Text,
    /// A title, or the description of a form. It is masked, but a field's name in it says nothing of the field's value.
    Label,
    /// Like a label, but it must still be a URI afterwards.
    Uri,
    /// Bytes in Base64, which may be text.
    Blob,
    /// A word or a number that the protocol gives a meaning. It stays as it is.
    Keyword,
}

impl Place {
    /// The place of an object's member. `None` if the protocol does not define it, so that it may be a field.
    pub(super) fn of_member(self, key: &str) -> Option<Self> {
        match self {
            Self::Message => in_message(key),
            Self::Block => in_block(key),
            Self::Questions => Some(Self::Message),
            Self::Meta if key == "progressToken" || key.ends_with("/subscriptionId") => Some(Self::Keyword),
            Self::Meta => key.starts_with("io.modelcontextprotocol/").then_some(Self::Label),
            Self::Label | Self::Keyword => Some(in_label(key)),
            Self::Data | Self::Text | Self::Uri | Self::Blob => None,
        }
    }
}

fn in_message(key: &str) -> Option<Place> {
    Some(match key {
        "content" | "contents" | "messages" => Place::Block,
        "completion" | "params" => Place::Message,
        "inputRequests" => Place::Questions,
        "_meta" => Place::Meta,
        "structuredContent" | "data" => Place::Data,
        "message" | "description" | "systemPrompt" | "values" | "reason" => Place::Text,
        "requestedSchema" | "tools" | "modelPreferences" | "stopSequences" | "logger" => Place::Label,
        "url" => Place::Uri,
        "resultType" | "isError" | "code" | "method" | "mode" | "level" | "progressToken" | "progress" | "total"
        | "hasMore" | "elicitationId" | "requestId" | "ttlMs" | "cacheScope" | "maxTokens" | "temperature"
        | "includeContext" | "toolChoice" => Place::Keyword,
        _ => return None,
    })
}

fn in_block(key: &str) -> Option<Place> {
    Some(match key {
        "content" | "resource" | "annotations" => Place::Block,
        "_meta" => Place::Meta,
        "structuredContent" | "input" => Place::Data,
        "text" | "description" => Place::Text,
        "name" | "title" | "icons" => Place::Label,
        "uri" => Place::Uri,
        "blob" | "data" => Place::Blob,
        "type" | "role" | "mimeType" | "size" | "audience" | "priority" | "lastModified" | "id" | "toolUseId"
        | "isError" => Place::Keyword,
        _ => return None,
    })
}

fn in_label(key: &str) -> Place {
    match key {
        "type" | "format" | "required" | "mode" | "mimeType" | "theme" | "sizes" | "$schema" | "$ref" => Place::Keyword,
        "src" | "websiteUrl" => Place::Uri,
        _ => Place::Label,
    }
}
