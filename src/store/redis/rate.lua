-- Counts one call against a rate limit, by the generic cell rate algorithm.
-- KEYS: the time at which the whole burst is available again. ARGV: the interval between calls, and the burst.
-- Times are microseconds. Returns 0 if the call is admitted, else how long to wait.

---@type string[]
local time = redis.call('TIME')
---@type number
local now = tonumber(time[1]) * 1000000 + tonumber(time[2])
---@type number, number
local interval, burst = assert(tonumber(ARGV[1])), assert(tonumber(ARGV[2]))
---@type number
local refill_time = math.max(0, tonumber(redis.call('GET', KEYS[1]) or '0') - now) + interval

if refill_time > interval * burst then
  return math.ceil(refill_time - interval * burst)
end
redis.call('SET', KEYS[1], string.format('%.17g', now + refill_time), 'PX', math.ceil(refill_time / 1000))
return 0
