-- One post of one node. No rule of any limit is here.
-- KEYS: the lease, the ledger, the roster, then an inbox for each letter.
-- ARGV: the node, its wish, the lease's length in ms, how to save, the ledger, the roster, then the letters.
local lease, ledger, roster = KEYS[1], KEYS[2], KEYS[3]
local node, wish, length, save = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
-- What nobody writes to expires: an inbox soon, and the rest after the longest quota.
local INBOX_SECONDS, STORED_SECONDS = 5, 62 * 86400

local keeper = redis.call('GET', lease)
local stored = { false, false }
if wish == 'stand' and (not keeper or keeper == node) then
  keeper = node
  redis.call('SET', lease, node, 'PX', length)
  stored = redis.call('MGET', ledger, roster)
end

local keeps = keeper == node and (wish == 'keep' or wish == 'resign')
if keeps then
  if save == 'replace' then
    redis.call('SET', ledger, ARGV[5], 'EX', STORED_SECONDS)
  elseif save == 'append' then
    redis.call('APPEND', ledger, ARGV[5])
    redis.call('EXPIRE', ledger, STORED_SECONDS)
  end
  if ARGV[6] ~= '' then
    redis.call('SET', roster, ARGV[6], 'EX', STORED_SECONDS)
  end
  if wish == 'keep' then
    redis.call('PEXPIRE', lease, length)
  else
    redis.call('DEL', lease)
  end
end

if keeps or wish == 'watch' then
  for index = 4, #KEYS do
    if redis.call('RPUSH', KEYS[index], ARGV[index + 3]) == 1 then
      redis.call('EXPIRE', KEYS[index], INBOX_SECONDS)
    end
  end
end

local time = redis.call('TIME')
return { time[1], time[2], keeper, redis.call('EXISTS', roster), stored[1], stored[2] }
