//! A route: what is special about the calls that match it.

use toml::Spanned;

use super::lanes::Lanes;
use crate::config::{Estimate, Flaw, Pattern, RouteSettings};
use crate::model::{Id, Lane, LimitSet, ScopeKey};

/// What a route's limits are counted for each value of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Per {
    Parameter(String),
    BodyField(String),
}

/// Its other fields are those of its settings.
#[derive(Clone, Debug, derive_more::Deref)]
pub struct Route {
    #[deref]
    settings: RouteSettings,
    /// The first is the route's own.
    pub scope_keys: Vec<ScopeKey>,
    /// It has limits of its own, so a refusal is taken to be about it and not about the account.
    pub limited: bool,
    /// The quotas that its answers state are its own too.
    pub separate: bool,
    pub per: Option<Per>,

    pub lane: Option<Lane>,
}

impl Route {
    pub(super) fn compile(
        written: &Spanned<RouteSettings>,
        limit_set: &mut LimitSet,
        lanes: &Lanes,
    ) -> Result<Self, Flaw> {
        let route = written.get_ref();
        let text = route.pattern.as_str();
        let per = route.per.as_ref().map(|per| Per::parse(per, &route.pattern)).transpose()?;
        let id = Id::of("route").and(text).and(route.per.as_ref().map_or("", |per| per.get_ref()));
        let limits = route.limits.iter().map(|limit| (limit, false));
        let limits = limits.chain(route.initial_limits.iter().map(|limit| (limit, true)));
        let for_each =
            route.per.as_ref().map(|per| format!(" for each {}", per.get_ref().trim_start_matches("body:")));
        let label = format!("the route {text}{}", for_each.unwrap_or_default());
        let scope_keys = limit_set
            .file((id, &label), limits, route.concurrency.map(|count| count.0))
            .map_err(|message| (Some(written.span()), message))?;
        if let Some(per) = &route.per {
            for key in &scope_keys {
                limit_set.groups.entry(key.group).or_default().per = Some(per.get_ref().clone());
            }
        }
        let find =
            |name: &Spanned<String>| lanes.find(name.get_ref()).map_err(|why| (Some(name.span()), why));
        let lane = route.priority.as_ref().map(find);
        if let Some(check) = &route.duplicate_check {
            check.fits(&route.pattern).map_err(|message| (Some(written.span()), message))?;
        }
        let separate = route.separate.unwrap_or(per.is_some());
        let limited =
            !route.limits.is_empty() || !route.initial_limits.is_empty() || route.concurrency.is_some();
        Ok(Self { settings: route.clone(), scope_keys, limited, separate, per, lane: lane.transpose()? })
    }

    pub(super) fn needs_body(&self) -> bool {
        matches!(self.per, Some(Per::BodyField(_)))
            || self.graphql == Some(true)
            || self.estimate == Some(Estimate::Tokens)
    }
}

impl Per {
    fn parse(written: &Spanned<String>, pattern: &Pattern) -> Result<Self, Flaw> {
        match written.get_ref().strip_prefix("body:") {
            Some(field) if !field.trim().is_empty() => Ok(Self::BodyField(field.trim().into())),
            None if !written.get_ref().is_empty() && pattern.has_parameter(written.get_ref()) => {
                Ok(Self::Parameter(written.get_ref().clone()))
            }
            _ => {
                let remedy = "name one that it has, or a JSON field, as in \"body:model\"";
                let message = format!("`{}` has no parameter {{{written}}}; {remedy}", pattern.as_str());
                Err((Some(written.span()), message))
            }
        }
    }
}
