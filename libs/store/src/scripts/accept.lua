#!lua
-- Stores a new job with its idempotency key, indexes and first event.
-- Returns what the key already stood for, if anything; then nothing is written.
local job, events, idempotency = KEYS[1], KEYS[2], KEYS[3]
local id, submission, progress, event, most_events, channel, topics, receipt = unpack(ARGV)

if receipt ~= '' then
    local earlier = redis.call('GET', idempotency)
    if earlier then return earlier end
end
if redis.call('EXISTS', job) == 1 then return redis.error_reply('ERR the job id is taken') end

redis.call('HSET', job, 'submission', submission, 'progress', progress, 'revision', 1)
if receipt ~= '' then
    redis.call('SET', idempotency, receipt)
    redis.call('HSET', job, 'idempotency', idempotency)
end
for index = 4, #KEYS do redis.call('ZADD', KEYS[index], 0, id) end
redis.call('XADD', events, 'MAXLEN', '~', most_events, '0-*', 'event', event)
redis.call('PUBLISH', channel, topics)
return false
