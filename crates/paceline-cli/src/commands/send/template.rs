//! Text with `{{column}}` placeholders, each of which knows the place that it stands in.

use super::escape::{Place, escape};
use super::number::Decimal;
use super::row::Cell;

/// What a template is written in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Language {
    Url,
    Json,
    /// One place throughout.
    All(Place),
}

pub struct Template(Vec<Part>);

enum Part {
    Literal(String),
    Column(usize, Place),
    Variable { name: String, escaped: String },
}

/// Whether `{{env:NAME}}` is filled in, or left as it is for showing and hashing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Secrets {
    Filled,
    Hidden,
}

impl Template {
    /// Adds the columns that it names to `columns`.
    pub fn parse(mut text: &str, language: Language, columns: &mut Vec<String>) -> Result<Self, String> {
        let (mut parts, mut literals) = (Vec::new(), String::new());
        while let Some((before, after)) = text.split_once("{{") {
            // Two backslashes are JSON's way to write one, and escape nothing here.
            let backslashes = before.len() - before.trim_end_matches('\\').len();
            if let Some(before) = before.strip_suffix('\\').filter(|_| backslashes % 2 == 1) {
                literals += before;
                parts.push(Part::Literal(format!("{before}{{{{")));
                text = after;
                continue;
            }
            let (name, rest) = after.split_once("}}").ok_or("a `{{` is never closed; write {{column}}")?;
            literals += before;
            parts.push(Part::Literal(before.into()));
            parts.push(Part::placeholder(name.trim(), language.place_after(&literals), columns)?);
            text = rest;
        }
        parts.push(Part::Literal(text.into()));
        let is_wrong = |c: char| !c.is_ascii_graphic() || "{}#\"<>`".contains(c);
        match (literals + text).chars().find(|c| language == Language::Url && is_wrong(*c)) {
            Some('{' | '}') => Err("a placeholder has two braces on each side: {{column}}".into()),
            Some(wrong) => Err(format!("a URL cannot hold {wrong:?}; percent-encode it")),
            None => Ok(Self(parts)),
        }
    }

    /// An error has the column's index, and the cause.
    pub fn fill(
        &self,
        cells: &[Cell],
        decimal: Decimal,
        secrets: Secrets,
    ) -> Result<String, (usize, &'static str)> {
        let text = |part: &Part| match part {
            Part::Literal(text) => Ok(text.clone()),
            Part::Column(index, place) => {
                escape(&cells[*index], *place, decimal).map_err(|cause| (*index, cause))
            }
            Part::Variable { escaped, .. } if secrets == Secrets::Filled => Ok(escaped.clone()),
            Part::Variable { name, .. } => Ok(format!("{{{{env:{name}}}}}")),
        };
        self.0.iter().map(text).collect()
    }

    /// Where the column of this index stands.
    pub fn places_of(&self, column: usize) -> impl Iterator<Item = Place> {
        self.0.iter().filter_map(move |part| match part {
            Part::Column(index, place) if *index == column => Some(*place),
            _ => None,
        })
    }

    pub fn has_columns(&self) -> bool {
        self.0.iter().any(|part| matches!(part, Part::Column(..)))
    }
}

impl Part {
    fn placeholder(name: &str, place: Place, columns: &mut Vec<String>) -> Result<Self, String> {
        if let Some(name) = name.strip_prefix("env:") {
            let value = std::env::var(name).ok().filter(|value| !value.trim().is_empty());
            let value = value.ok_or_else(|| format!("the environment variable {name} is empty; set it"))?;
            let escaped = escape(&Cell::Text(value.trim().into()), place, Decimal::Point)
                .map_err(|cause| format!("the environment variable {name} {cause}"))?;
            return Ok(Self::Variable { name: name.into(), escaped });
        }
        if name.is_empty() {
            return Err("a placeholder is empty; write {{column}}, or {{.}} for the whole row".into());
        }
        let index = columns.iter().position(|known| known == name).unwrap_or_else(|| {
            columns.push(name.into());
            columns.len() - 1
        });
        Ok(Self::Column(index, place))
    }
}

impl Language {
    /// Values cannot change the structure around them, so the literal text so far settles the place.
    fn place_after(self, literals: &str) -> Place {
        match self {
            Self::Url if literals.contains('?') => Place::Query,
            Self::Url => Place::PathSegment,
            Self::Json if literals.replace("\\\\", "").replace("\\\"", "").matches('"').count() % 2 == 1 => {
                Place::JsonString
            }
            Self::Json => Place::JsonValue,
            Self::All(place) => place,
        }
    }
}
