-- The operations on one budget counter. Each is one atomic call.
-- KEYS: the counter's hash, and the token's key, which holds its receipt or 'spent'.
-- ARGV: the operation, the token, how long a token stays spent, then the operation's arguments.
-- A field whose name is a number is a bucket: the amount that counts until that time.

---@type string, string
local counter, receipt = KEYS[1], KEYS[2]
---@type string, string
local token, spent_ttl = ARGV[2], ARGV[3]
---@type string[]
local time = redis.call('TIME')
---@type number
local now = tonumber(time[1]) * 1000 + math.floor(tonumber(time[2]) / 1000)

--- Formats a number without loss. Lua's own conversion keeps only 14 digits.
---@param number number
---@return string
local function exact(number)
  return string.format('%.17g', number)
end

--- Adds up the buckets that still count, and drops the others.
---@return number
local function total()
  local fields, sum = redis.call('HGETALL', counter), 0.0
  for index = 1, #fields, 2 do
    local bucket = tonumber(fields[index])
    if bucket and bucket > now then
      sum = sum + tonumber(fields[index + 1])
    elseif bucket then
      redis.call('HDEL', counter, fields[index])
    end
  end
  return sum
end

---@type table<string, fun(...: string): any>
local operations = {}

---@param description string
---@param amount string
---@param max string
---@param per string
---@param width string
---@param receipt_ttl string
---@return string[]
function operations.reserve(description, amount, max, per, width, receipt_ttl)
  local stored_receipt = redis.call('GET', receipt)
  if stored_receipt then
    return { stored_receipt == 'spent' and 'spent' or 'granted', '0' }
  end
  local sum = total()
  if sum + tonumber(amount) > tonumber(max) then
    redis.call('SET', receipt, 'spent', 'PX', spent_ttl)
    return { 'exceeded', exact(sum) }
  end
  local bucket = math.ceil((now + tonumber(per)) / tonumber(width)) * tonumber(width)
  local epoch, bucket_amount = unpack(redis.call('HMGET', counter, 'epoch', exact(bucket)))
  epoch = epoch or token
  redis.call('HSET', counter, 'counter', description, 'epoch', epoch,
    exact(bucket), exact(tonumber(bucket_amount or '0') + tonumber(amount)))
  if redis.call('PTTL', counter) < bucket - now then
    redis.call('PEXPIREAT', counter, exact(bucket))
  end
  redis.call('SET', receipt, cjson.encode({ epoch, exact(bucket), amount }), 'PX', receipt_ttl)
  return { 'granted', '0' }
end

--- Reserves nothing on a counter that is no budget's, to show whether reservations work. It fails wherever one can.
---@return string[]
function operations.trial()
  -- The first change is one that a full Redis refuses. Whatever an earlier trial has left is then removed.
  redis.call('HSET', counter, 'trial', 1)
  redis.call('HDEL', counter, 'trial')
  redis.call('DEL', counter, receipt)
  return operations.reserve('', '0', '0', spent_ttl, '1', spent_ttl)
end

--- A reservation from before a reset has another epoch, so it is not subtracted from the new count.
---@return nil
function operations.give_back()
  local stored_receipt = redis.call('GET', receipt)
  -- A full Redis lets a script go on if its first change is a deletion.
  redis.call('DEL', receipt)
  redis.call('SET', receipt, 'spent', 'PX', spent_ttl)
  if stored_receipt and stored_receipt ~= 'spent' then
    local epoch, bucket, amount = unpack(cjson.decode(stored_receipt))
    local current_epoch, bucket_amount = unpack(redis.call('HMGET', counter, 'epoch', bucket))
    if bucket_amount and current_epoch == epoch then
      redis.call('HSET', counter, bucket, exact(math.max(0, tonumber(bucket_amount) - tonumber(amount))))
    end
  end
end

---@return (string|false)[]
function operations.usage()
  return { redis.call('HGET', counter, 'counter'), exact(total()) }
end

return operations[ARGV[1]](unpack(ARGV, 4))
