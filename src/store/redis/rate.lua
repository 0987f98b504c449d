-- Counts one call against a rate limit. `limits/rate_counters.rs` counts in the same way.
-- KEYS: a hash of how much of the burst was `used` `at` the last admitted call, whatever the limit's settings were; and
-- the time at which the whole burst is available again under these settings. Replicas whose settings differ during a
-- reload share the first. The second holds each of them to its own settings, and every release counts in it.
-- ARGV: the interval between calls, and the burst.
-- Times are microseconds. Returns 0 if the call is admitted, else how long to wait.

---@type string, string
local bucket, refilled_at = KEYS[1], KEYS[2]
---@type string[]
local time = redis.call('TIME')
---@type number
local now = tonumber(time[1]) * 1000000 + tonumber(time[2])
---@type number, number
local interval, burst = assert(tonumber(ARGV[1])), assert(tonumber(ARGV[2]))
---@type string|false, string|false
local last_used, last_at = unpack(redis.call('HMGET', bucket, 'used', 'at'))
---@type number
local refilled = math.max(0, now - tonumber(last_at or '0')) / interval
---@type number
local used = math.max(0, math.min(assert(tonumber(last_used or '0')), burst) - refilled,
  (tonumber(redis.call('GET', refilled_at) or '0') - now) / interval)

if used + 1 > burst then
  ---@type number
  local ttl = math.ceil(used * interval / 1000)
  if redis.call('PTTL', bucket) < ttl then
    redis.call('PEXPIRE', bucket, ttl)
  end
  return math.ceil((used + 1 - burst) * interval)
end

---@type number
local refill_time = (used + 1) * interval
redis.call('HSET', bucket, 'used', string.format('%.17g', used + 1), 'at', string.format('%.17g', now))
redis.call('PEXPIRE', bucket, math.ceil(refill_time / 1000))
redis.call('SET', refilled_at, string.format('%.17g', now + refill_time), 'PX', math.ceil(refill_time / 1000))
return 0
