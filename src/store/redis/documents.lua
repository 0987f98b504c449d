-- Replaces or removes one document, if it has the expected version.
-- KEYS: the document's hash.
-- ARGV: the expected version, which is empty for none, and the new version. Then the content and how long it is kept,
-- unless the document is to be removed.
-- Returns whether it was swapped and, if not, the version and the content that were found.

---@type string
local document = KEYS[1]
---@type string, string, string?, string?
local expected, new_version, content, keep = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
---@type string|false
local version = redis.call('HGET', document, 'version')

if version == new_version then
  return { 1, false, false }
elseif (version or '') ~= expected then
  return { 0, version, redis.call('HGET', document, 'content') }
elseif content then
  redis.call('HSET', document, 'version', new_version, 'content', content)
  redis.call('PEXPIRE', document, keep)
else
  redis.call('DEL', document)
end
return { 1, false, false }
