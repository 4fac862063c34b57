//! Whose budget a call spends, and so which of the held keys may serve it.

use std::borrow::Cow;

use http::HeaderName;
use itertools::Itertools;

use super::request::{CallOptions, ClassifyError, Request};
use super::{Rules, credential};
use crate::config::AccountFrom;
use crate::model::AccountId;

impl Rules {
    /// What `account_from` points at.
    pub(super) fn account_in<'a>(&self, request: Request<'a>) -> Option<Cow<'a, [u8]>> {
        Some(match self.account_from.as_ref()? {
            AccountFrom::Header(name) => request.headers?.get(name)?.as_bytes().into(),
            AccountFrom::Segment(index) => {
                request.path.split('/').filter(|part| !part.is_empty()).nth(*index)?.as_bytes().into()
            }
            AccountFrom::Credential => self.holder(request)?.into_owned().into_bytes().into(),
        })
    }

    /// Who holds the credential that a call brings.
    pub fn holder<'a>(&self, request: Request<'a>) -> Option<Cow<'a, str>> {
        credential::holder(request, self.key_headers())
    }

    /// The headers in which SDKs put their key.
    pub fn key_headers(&self) -> impl Iterator<Item = &HeaderName> {
        std::iter::once(&self.key_header.name).chain(&self.other_key_headers)
    }

    pub(super) fn account(
        &self,
        request: Request<'_>,
        options: &CallOptions,
    ) -> Result<AccountId, ClassifyError> {
        let (stated, host) = (options.account.as_deref(), options.customer.as_deref());
        let in_request = if stated.is_none() { self.account_in(request) } else { None };
        let name = stated.map(str::as_bytes).or(in_request.as_deref());
        let by_name = || match (host, name) {
            (None, None) => AccountId::DEFAULT,
            (Some(host), None) => AccountId::of(host),
            (None, Some(name)) => AccountId::of(name),
            (Some(host), Some(name)) => AccountId::of([host.as_bytes(), b"/", name].concat()),
        };
        if self.accounts.is_empty() {
            return Ok(by_name());
        }

        let has_bound_keys = self.keys.iter().any(|key| key.is_bound);
        let names = || self.accounts.iter().map(|(_, name)| &**name).join(", ");
        match (stated.or(host).map(str::as_bytes).or(name), &self.accounts[..]) {
            (None, [(only, _)]) => Ok(*only),
            (None, _) if has_bound_keys && !self.pools_keys => {
                let unbound = self.keys.iter().find(|key| !key.is_bound);
                unbound
                    .map(|key| AccountId::of(key.account_name()))
                    .ok_or_else(|| ClassifyError::NoAccount(names()))
            }
            (None, _) => Ok(AccountId::POOL),
            // Keys that are bound to no customer serve them all.
            (Some(_), _) if stated.is_none() && !has_bound_keys => Ok(by_name()),
            (Some(wanted), accounts) => {
                let found = accounts.iter().find(|(_, name)| name.as_bytes().eq_ignore_ascii_case(wanted));
                found.map(|(id, _)| *id).ok_or_else(|| ClassifyError::UnknownAccount(names()))
            }
        }
    }
}
