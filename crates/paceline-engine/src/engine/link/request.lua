-- One request of one node. No rule of any limit is here.
-- KEYS: the lease, the ledger, the roster, then an inbox for each message.
-- ARGV: the node, its lease action, the lease's length in ms, how to save, the ledger, the roster, then the messages.
local lease, ledger, roster = KEYS[1], KEYS[2], KEYS[3]
local node, action, length, save = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
-- What nobody writes to expires: an inbox soon, and the rest after the longest quota.
local INBOX_SECONDS, STORED_SECONDS = 5, 62 * 86400

local leader = redis.call('GET', lease)
local stored = { false, false }
if action == 'acquire' and (not leader or leader == node) then
  leader = node
  redis.call('SET', lease, node, 'PX', length)
  stored = redis.call('MGET', ledger, roster)
end

local is_leader = leader == node and (action == 'renew' or action == 'release')
if is_leader then
  if save == 'replace' then
    redis.call('SET', ledger, ARGV[5], 'EX', STORED_SECONDS)
  elseif save == 'append' then
    redis.call('APPEND', ledger, ARGV[5])
    redis.call('EXPIRE', ledger, STORED_SECONDS)
  end
  if ARGV[6] ~= '' then
    redis.call('SET', roster, ARGV[6], 'EX', STORED_SECONDS)
  end
  if action == 'renew' then
    redis.call('PEXPIRE', lease, length)
  else
    redis.call('DEL', lease)
  end
end

if is_leader or action == 'watch' then
  for index = 4, #KEYS do
    if redis.call('RPUSH', KEYS[index], ARGV[index + 3]) == 1 then
      redis.call('EXPIRE', KEYS[index], INBOX_SECONDS)
    end
  end
end

local time = redis.call('TIME')
return { time[1], time[2], leader, redis.call('EXISTS', roster), stored[1], stored[2] }
