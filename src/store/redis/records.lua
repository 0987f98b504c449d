-- The operations on one write record. Each is one atomic call.
-- KEYS: the record's hash, and the key that marks the token as spent.
-- ARGV: the operation, the token, how long a token stays spent, then the operation's arguments.

---@type string, string
local record, spent = KEYS[1], KEYS[2]
---@type string, string
local token, spent_ttl = ARGV[2], ARGV[3]
---@type string[]
local time = redis.call('TIME')
---@type number
local now = tonumber(time[1]) * 1000 + math.floor(tonumber(time[2]) / 1000)
---@type string|false, string|false, string|false
local owner, stored_state, lease_until = unpack(redis.call('HMGET', record, 'owner', 'state', 'lease_until'))
---@type boolean
local is_held_by_token = owner == token and stored_state == 'running'
---@type string|false
local state = stored_state == 'running' and tonumber(lease_until) <= now and 'unknown' or stored_state

---@return nil
local function mark_token_spent()
  redis.call('SET', spent, 1, 'PX', spent_ttl)
end

--- A full Redis refuses a script only at its first change, and never refuses a deletion. After this one, which deletes
--- nothing, a write that has been claimed can still be renewed, ended or undone. It fails if Redis takes no changes.
---@return nil
local function go_on_when_full()
  redis.call('HDEL', record, '')
end

--- The record's fields, followed by its effective state and the time. The reader keeps the later `state`.
---@param max_result string? In place of a longer result, only its length is given.
---@return (string|number)[]
local function read_record(max_result)
  local fields = redis.call('HGETALL', record)
  for index = 1, #fields, 2 do
    if max_result and fields[index] == 'result' and #fields[index + 1] > tonumber(max_result) then
      fields[index], fields[index + 1] = 'omitted_result', #fields[index + 1]
    end
  end
  if owner then
    for _, item in ipairs({ 'state', state, 'seen_at', now }) do
      fields[#fields + 1] = item
    end
  end
  return fields
end

---@type table<string, fun(...: string): any>
local operations = { lookup = read_record }

---@param format string
---@param fingerprint string
---@param origin string
---@param lease string
---@param keep string
---@param takeover string
---@param max_result string
---@return (string|number)[]
function operations.claim(format, fingerprint, origin, lease, keep, takeover, max_result)
  if redis.call('EXISTS', spent) == 1 then
    return { 'claim', 'spent' }
  elseif owner == token then
    -- A repeated claim writes too, so that the WAIT after it also covers the first claim's write.
    go_on_when_full()
    redis.call('HSET', record, 'lease_until', now + tonumber(lease))
    return { 'claim', 'won' }
  elseif owner == takeover and (state == 'waiting' or state == 'unknown') then
    redis.call('HDEL', record, 'prior')
    local prior = cjson.encode(redis.call('HGETALL', record))
    redis.call('DEL', record)
    redis.call('HSET', record, 'prior', prior)
  elseif redis.call('EXISTS', record) == 1 then
    -- A replay leaves nothing behind, and a full Redis still answers. Without the mark, a late copy of this claim can
    -- at worst make an unknown record once this one is gone.
    if state ~= 'done' then
      redis.pcall('SET', spent, 1, 'PX', spent_ttl)
    end
    return read_record(max_result)
  end
  redis.call('HSET', record, 'format', format, 'state', 'running', 'owner', token, 'fingerprint', fingerprint,
    'origin', origin, 'claimed_at', now, 'lease_until', now + tonumber(lease))
  redis.call('PEXPIRE', record, keep)
  return { 'claim', 'won' }
end

--- Makes a claim on a record that is no write's, to show whether claims work. It fails wherever a claim can.
---@param ... string The arguments of a claim.
---@return (string|number)[]
function operations.trial(...)
  -- The first change is one that a full Redis refuses. Whatever an earlier trial has left is then removed.
  redis.call('HSET', record, 'trial', 1)
  redis.call('HDEL', record, 'trial')
  redis.call('DEL', record)
  owner = false
  read_record()
  return operations.claim(...)
end

---@param lease string
---@return boolean
function operations.renew(lease)
  go_on_when_full()
  if is_held_by_token then
    redis.call('HSET', record, 'lease_until', now + tonumber(lease))
  end
  return is_held_by_token
end

--- Returns whether the result was left out, because it is large and Redis is full.
---@param final_state string
---@param keep string
---@param small_size string
---@param result string?
---@return boolean
function operations.finish(final_state, keep, small_size, result)
  if not is_held_by_token then
    return false
  end
  local is_left_out = false
  if result and #result > tonumber(small_size) then
    is_left_out = type(redis.pcall('HSET', record, 'result', result)) == 'table'
  elseif result then
    go_on_when_full()
    redis.call('HSET', record, 'result', result)
  end
  go_on_when_full()
  redis.call('HSET', record, 'state', final_state, 'ended_at', now)
  redis.call('HDEL', record, 'prior')
  redis.call('PEXPIRE', record, keep)
  return is_left_out
end

---@return nil
function operations.release()
  go_on_when_full()
  mark_token_spent()
  if is_held_by_token then
    local prior, ttl = redis.call('HGET', record, 'prior'), redis.call('PTTL', record)
    redis.call('DEL', record)
    if prior then
      redis.call('HSET', record, unpack(cjson.decode(prior)))
      redis.call('PEXPIRE', record, ttl)
    end
  end
end

---@param seen_state string
---@param settlement string
---@param keep string? Without it, a record that is settled as done keeps its expiry.
---@return boolean
function operations.settle(seen_state, settlement, keep)
  if owner ~= token or state ~= seen_state then
    return false
  end
  go_on_when_full()
  mark_token_spent()
  if settlement == 'done' then
    redis.call('HSET', record, 'state', 'done', 'ended_at', now)
    redis.call('HDEL', record, 'prior', 'result')
    if keep then
      redis.call('PEXPIRE', record, keep)
    end
  else
    redis.call('DEL', record)
  end
  return true
end

return operations[ARGV[1]](unpack(ARGV, 4))
