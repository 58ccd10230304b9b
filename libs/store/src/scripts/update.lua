#!lua flags=allow-oom
-- Replaces a job's progress if it is still at the revision that was read. Returns whether it was.
-- The keys after the first two are the indexes that the job joins, then those that it leaves.
local job, events = KEYS[1], KEYS[2]
local id, read_revision, revision, progress, event, most_events, channel, topics, joined = unpack(ARGV)

if redis.call('HGET', job, 'revision') ~= read_revision then return 0 end

redis.call('HSET', job, 'progress', progress, 'revision', revision)
for index = 3, #KEYS do
    if index - 2 <= tonumber(joined) then
        redis.call('ZADD', KEYS[index], 0, id)
    else
        redis.call('ZREM', KEYS[index], id)
    end
end
redis.call('XADD', events, 'MAXLEN', '~', most_events, '0-*', 'event', event)
redis.call('PUBLISH', channel, topics)
return 1
