#!lua flags=allow-oom
-- Marks an empty store as ours. Returns the store's format and identity.
local about, format, identity = KEYS[1], ARGV[1], ARGV[2]
redis.call('HSETNX', about, 'format', format)
redis.call('HSETNX', about, 'identity', identity)
return redis.call('HMGET', about, 'format', 'identity')
