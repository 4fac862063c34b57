//! The keys that an engine holds: which one an attempt gets, when it is renewed, and when it rests.

mod source;

use std::sync::Arc;

use http::HeaderValue;
use paceline_core::config;
use paceline_core::config::{KeyHeader, KeySource, OAuth, Upstream};
use paceline_core::model::{AccountId, Span, Time};
use paceline_core::rules::Rules;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::watch;
use tokio::time::Instant;

pub use self::source::{Issued, Issuer, read_secret, read_url};

/// How long a key that got 401 is passed over, while there are others.
const REST: Span = Span::secs(300);
/// The same for a key with no credit. It is shorter, since the request may have been at fault.
const DRY_REST: Span = Span::secs(60);
/// Token endpoints have limits too, so one that has just failed or been asked is left alone this long.
const BETWEEN_FETCHES: Span = Span::secs(5);

pub(crate) struct Keyring {
    slots: Vec<Arc<Slot>>,
}

struct Slot {
    key: config::Key,
    label: String,
    account: AccountId,
    header: KeyHeader,
    issuer: Option<Arc<dyn Issuer>>,
    state: Mutex<SlotState>,
}

#[derive(Default)]
struct SlotState {
    value: Option<HeaderValue>,
    renew_at: Time,
    expires: Time,
    /// When a 401 last led to a renewal.
    forced: Option<Time>,
    rested_until: Time,
    problem: Option<String>,
    last_used: Time,
    /// The latest renewal, which callers share.
    renewal: Option<Renewal>,
}

/// A token that is being fetched.
#[derive(Clone)]
pub(crate) struct Renewal(watch::Receiver<()>);

impl Renewal {
    fn is_under_way(&self) -> bool {
        self.0.has_changed().is_ok()
    }

    pub async fn ended(mut self) {
        // Nothing is ever sent: the sender is dropped with its task.
        let _ = self.0.changed().await;
    }
}

/// Who needs a key, and when.
#[derive(Clone, Copy)]
pub(crate) struct KeyUse<'a> {
    pub provider: &'a str,
    pub account: AccountId,
    pub now: Time,
}

/// Why an attempt gets no key.
pub(crate) enum NoKey {
    Yet(Renewal),
    /// With the account of the key, which now rests.
    Unavailable(String, AccountId),
}

/// A key as one attempt uses it.
pub(crate) struct Key {
    slot: Arc<Slot>,
    pub account: AccountId,
    pub value: HeaderValue,
    pub expires: Time,
}

impl Key {
    pub fn upstream(&self) -> Option<Arc<Upstream>> {
        self.slot.key.upstream.clone()
    }
}

/// What may help a call whose key did not work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Remedy {
    Renew,
    OtherKey,
    OtherAccount,
    None,
}

/// One key's health. It never holds the key.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct KeyStatus {
    /// Where it comes from.
    pub key: String,
    /// Whose it is.
    pub account: String,
    /// How much longer it is passed over.
    pub resting_s: Option<f64>,
    /// Why.
    pub problem: Option<String>,
}

impl Keyring {
    pub fn load(
        rules: &Rules,
        issuer: Option<Arc<dyn Issuer>>,
        previous: Option<&Self>,
    ) -> Result<Self, String> {
        let load = |key: &config::Key| {
            let (label, header) = (key.label.clone(), rules.key_header.clone());
            if key.upstream.is_some() && issuer.is_none() {
                return Err(
                    "a key's own `upstream` needs the gateway; in the library, use a limiter for each host"
                        .into(),
                );
            }
            let mut state = SlotState::default();
            match &key.source {
                KeySource::Fixed(secret) => {
                    let value = header_value(&header, &read_secret(secret)?);
                    state.value = Some(value.map_err(|cause| format!("{label}: {cause}"))?);
                    state.renew_at = Time::UNKNOWN;
                    state.expires = Time::UNKNOWN;
                }
                KeySource::OAuth(_) if issuer.is_none() => {
                    return Err("`oauth` keys need the gateway; in the library, use `command` or add the header yourself".into());
                }
                KeySource::OAuth(OAuth { client_secret, refresh_token, .. }) => {
                    client_secret.iter().chain(refresh_token).try_for_each(|it| read_secret(it).map(drop))?;
                }
                KeySource::Command { .. } => {}
            }
            // A token that is still good is kept. A key from a file gets a fresh start.
            let mut kept = previous.iter().flat_map(|ring| &ring.slots).filter(|_| state.value.is_none());
            Ok(kept.find(|slot| slot.key == *key && slot.header == header).cloned().unwrap_or_else(|| {
                let (key, account, issuer) = (key.clone(), AccountId::of(key.account_name()), issuer.clone());
                Arc::new(Slot { key, label, account, header, issuer, state: Mutex::new(state) })
            }))
        };
        Ok(Self { slots: rules.keys.iter().map(load).collect::<Result<_, String>>()? })
    }

    /// The old and the new account of each key that is the same as before, and whose old account is gone.
    pub fn renamed_accounts(&self, previous: &Self) -> Vec<(AccountId, AccountId)> {
        let has = |ring: &Self, account| ring.slots.iter().any(|slot| slot.account == account);
        let mut renamed = Vec::new();
        for old in previous.slots.iter().filter(|old| !has(self, old.account)) {
            let value = old.state.lock().value.clone();
            let is_same = |new: &&Arc<Slot>| {
                new.key.upstream == old.key.upstream
                    && (new.key.source == old.key.source
                        || (value.is_some() && new.state.lock().value == value))
            };
            let new = self.slots.iter().filter(|new| !has(previous, new.account)).find(is_same);
            renamed.extend(new.map(|new| (old.account, new.account)));
        }
        renamed.sort_unstable();
        renamed.dedup_by_key(|(old, _)| *old);
        renamed
    }

    /// The keys that may serve an account. A customer with no key of its own shares those that are bound to none.
    fn of(&self, account: AccountId) -> impl Iterator<Item = &Arc<Slot>> {
        let has_own = self.slots.iter().any(|slot| slot.account == account);
        let is_shared = move |slot: &Slot| !has_own && (!slot.key.is_bound || account == AccountId::DEFAULT);
        self.slots.iter().filter(move |slot| slot.account == account || is_shared(slot))
    }

    /// Until when all of an account's keys rest.
    pub fn rested_until(&self, account: AccountId) -> Time {
        self.of(account).map(|slot| slot.state.lock().rested_until).min().unwrap_or_default()
    }

    /// The key for an attempt. One that is due is renewed in the background, and serves meanwhile.
    /// A call that `has_waited` for a renewal which failed does not start another.
    pub fn take(&self, attempt: KeyUse<'_>, has_waited: bool) -> Result<Option<Key>, NoKey> {
        let now = attempt.now;
        let turn = |slot: &&Arc<Slot>| {
            let state = slot.state.lock();
            // A customer keeps to one of the shared keys, since an idempotency key may hold for that one alone.
            let (key, customer) = (u64::from(slot.account), u64::from(attempt.account));
            (now < state.rested_until, key ^ customer, state.last_used)
        };
        let Some(slot) = self.of(attempt.account).min_by_key(turn) else {
            let cause = "no key belongs to the call's account any more; add one, or name another account";
            return if self.slots.is_empty() {
                Ok(None)
            } else {
                Err(NoKey::Unavailable(cause.into(), attempt.account))
            };
        };
        let mut state = slot.state.lock();
        state.last_used = now;
        let has_failed = has_waited && state.problem.is_some();
        if now >= state.renew_at && !has_failed && !state.renewal.as_ref().is_some_and(Renewal::is_under_way)
        {
            state.renewal = Some(slot.start_renewal(now));
        }
        if let Some(value) = state.value.clone().filter(|_| now < state.expires) {
            let (account, expires) = (slot.account, state.expires);
            return Ok(Some(Key { slot: Arc::clone(slot), account, value, expires }));
        }
        if let Some(renewal) = state.renewal.clone().filter(|it| it.is_under_way() && !has_failed) {
            return Err(NoKey::Yet(renewal));
        }
        let problem = state.problem.clone().unwrap_or_default();
        drop(state);
        slot.rest(attempt, BETWEEN_FETCHES.times(6.0));
        Err(NoKey::Unavailable(format!("the key {} is unavailable: {problem}", slot.label), slot.account))
    }

    /// The provider has rejected `key` with this status. A call renews a key only once.
    pub fn rejected(&self, key: &Key, attempt: KeyUse<'_>, status: u16, renewed: bool) -> Remedy {
        let (slot, now) = (&key.slot, attempt.now);
        {
            let mut state = slot.state.lock();
            if !renewed && !matches!(slot.key.source, KeySource::Fixed(_)) {
                if state.value.as_ref() != Some(&key.value) {
                    return Remedy::Renew;
                }
                if state.forced.is_none_or(|forced| now >= forced + BETWEEN_FETCHES) {
                    state.value = None;
                    state.renew_at = now;
                    state.forced = Some(now);
                    return Remedy::Renew;
                }
            }
            state.problem = Some(format!("the provider answered {status}; check or replace it"));
        }
        slot.rest(attempt, REST);
        self.alternative(attempt)
    }

    /// The provider says that waiting will not help `key`, as when it has no credit. Another may do.
    pub fn run_dry(&self, key: &Key, attempt: KeyUse<'_>) -> Remedy {
        if self.slots.len() == 1 {
            return Remedy::None;
        }
        key.slot.state.lock().problem =
            Some("the provider refused it for good; check its credit and plan".into());
        key.slot.rest(attempt, DRY_REST);
        self.alternative(attempt)
    }

    /// Where a key that does not rest can be found.
    pub fn alternative(&self, attempt: KeyUse<'_>) -> Remedy {
        let now = attempt.now;
        if now >= self.rested_until(attempt.account) {
            Remedy::OtherKey
        } else if self.slots.iter().any(|slot| now >= slot.state.lock().rested_until) {
            Remedy::OtherAccount
        } else {
            Remedy::None
        }
    }

    pub fn values(&self) -> Vec<HeaderValue> {
        self.slots.iter().filter_map(|slot| slot.state.lock().value.clone()).collect()
    }

    pub fn status(&self, now: Time) -> Vec<KeyStatus> {
        let status = |slot: &Arc<Slot>| {
            let state = slot.state.lock();
            let resting = now < state.rested_until;
            KeyStatus {
                key: slot.label.clone(),
                account: slot.key.account_name(),
                resting_s: resting.then(|| (state.rested_until - now).as_secs_f64()),
                problem: state.problem.clone().filter(|_| resting),
            }
        };
        self.slots.iter().map(status).collect()
    }
}

impl Slot {
    fn rest(&self, attempt: KeyUse<'_>, length: Span) {
        let mut state = self.state.lock();
        if attempt.now >= state.rested_until {
            state.rested_until = attempt.now + length;
            let (problem, rest_s) = (state.problem.as_deref().unwrap_or_default(), length.as_secs_f64());
            tracing::warn!(provider = attempt.provider, key = self.label, rest_s, "resting a key: {problem}");
        }
    }

    /// In a task of its own: a caller that hangs up must not lose a rotated refresh token.
    fn start_renewal(self: &Arc<Self>, now: Time) -> Renewal {
        let ((under_way, renewal), slot) = (watch::channel(()), Arc::clone(self));
        let task = async move {
            slot.renew(now).await;
            drop(under_way);
        };
        match self.key.source {
            // A caller may stop driving its runtime, and others would then wait for ever.
            KeySource::Command { .. } => crate::background::runtime().spawn(task),
            _ => tokio::spawn(task),
        };
        Renewal(renewal)
    }

    async fn renew(&self, began: Time) {
        let since = Instant::now();
        let issued = match (&self.key.source, &self.issuer) {
            (KeySource::Command { program, ttl }, _) => {
                source::in_time(source::run_command(program, *ttl)).await
            }
            (KeySource::OAuth(client), Some(issuer)) => source::in_time(issuer.issue(client)).await,
            _ => return,
        };
        let (mut state, now) = (self.state.lock(), began + since.elapsed().into());
        match issued.and_then(|issued| Ok((header_value(&self.header, &issued.token)?, issued.life))) {
            Ok((value, life)) => {
                let life = life.map_or(Span::LONGEST, Span::from);
                state.value = Some(value);
                // It may have been issued as soon as it was asked for. Any token serves those who waited.
                state.expires = (began + life).max(now + Span::SECOND);
                state.renew_at = state.expires - life.times(0.2).min(Span::secs(300));
                state.problem = None;
                state.rested_until = Time::ZERO;
            }
            Err(problem) => {
                tracing::warn!(key = self.label, "cannot renew a key: {problem}");
                state.problem = Some(problem);
                state.renew_at = now + BETWEEN_FETCHES;
            }
        }
    }
}

fn header_value(header: &KeyHeader, key: &str) -> Result<HeaderValue, String> {
    let cause = "the key has more than one line, or a character that a header cannot hold";
    header.value(key).ok_or_else(|| cause.into())
}
