#!lua
-- Adds chunks to a log together with its source cursor, if nobody has added since the writer read
-- it. Returns whether it did. Each chunk is three arguments: `head` or `tail`, its id and its data.
local about, streams = KEYS[1], { head = KEYS[2], tail = KEYS[3] }
local writes, cursor, size, complete, oldest_in_tail, channel, topics = unpack(ARGV, 1, 7)

if (redis.call('HGET', about, 'writes') or '0') ~= writes then return 0 end

for chunk = 8, #ARGV, 3 do
    redis.call('XADD', streams[ARGV[chunk]], ARGV[chunk + 1], 'data', ARGV[chunk + 2])
end
redis.call('XTRIM', streams.tail, 'MINID', oldest_in_tail)
redis.call('HSET', about, 'writes', writes + 1, 'cursor', cursor, 'size', size, 'complete', complete)
redis.call('PUBLISH', channel, topics)
return 1
