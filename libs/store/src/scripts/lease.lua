#!lua flags=allow-oom
-- Takes or renews a lease, or with a term of 0 gives it up. Returns whether the caller holds it.
local lease, holder, term_millis = KEYS[1], ARGV[1], ARGV[2]

local current = redis.call('GET', lease)
if current and current ~= holder then return 0 end
if term_millis == '0' then
    redis.call('DEL', lease)
    return 0
end
redis.call('SET', lease, holder, 'PX', term_millis)
return 1
