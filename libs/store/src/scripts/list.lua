#!lua flags=no-writes
-- Finds the job ids that are in at least one index of every group, newest first.
-- The search is a leapfrog join: it seeks from one group to the next, so its cost depends on the
-- smallest group and not on the number of jobs.
-- Returns the ids, and a cursor for the next page if the search has not reached the end.
local cursor = ARGV[1]
local limit = tonumber(ARGV[2])
local max_rounds = tonumber(ARGV[3])
local oldest = ARGV[4]

-- The remaining arguments say how many of the keys belong to each group.
local groups = {}
local keys_used = 0
for position = 5, #ARGV do
    local size = tonumber(ARGV[position])
    groups[#groups + 1] = { unpack(KEYS, keys_used + 1, keys_used + size) }
    keys_used = keys_used + size
end

-- Compares bytes, as a sorted set does. Lua's own string comparison follows the server's locale.
local function sorts_after(id, other)
    for position = 1, #id do
        local byte = id:byte(position)
        local other_byte = other:byte(position) or -1
        if byte ~= other_byte then return byte > other_byte end
    end
    return false
end

-- Returns the newest id within `bound` that any index of the group has.
local function newest(group, bound)
    local best
    for _, index in ipairs(group) do
        local id = redis.call('ZRANGE', index, bound, oldest, 'BYLEX', 'REV', 'LIMIT', 0, 1)[1]
        if id and (not best or sorts_after(id, best)) then best = id end
    end
    return best
end

local ids = {}
local bound = cursor == '' and '+' or '(' .. cursor

if #KEYS == 1 then
    ids = redis.call('ZRANGE', KEYS[1], bound, oldest, 'BYLEX', 'REV', 'LIMIT', 0, limit + 1)
    local has_more = table.remove(ids, limit + 1)
    return { ids, has_more and ids[limit] or false }
end

for _ = 1, max_rounds do
    local candidate = newest(groups[1], bound)
    if not candidate then return { ids, false } end

    local id = candidate
    for position = 2, #groups do
        id = newest(groups[position], '[' .. id)
        if not id then return { ids, false } end
    end

    if id == candidate then
        if #ids == limit then break end
        ids[#ids + 1] = id
        bound = '(' .. id
    else
        bound = '[' .. id
    end
    cursor = candidate
end
return { ids, cursor }
