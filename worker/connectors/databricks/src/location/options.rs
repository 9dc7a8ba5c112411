//! A location's options, which are taken out as they are understood.

use lakeferry_common::{Error, Result};

pub struct Options(Vec<Setting>);

struct Setting {
    position: usize,
    name: String,
    value: String,
}

impl Options {
    pub fn parse(text: &str, separator: char, decode: impl Fn(&str) -> String) -> Result<Self> {
        let mut options = Vec::<Setting>::new();
        for (position, option) in (1..).zip(text.split(separator).filter(|option| !option.trim().is_empty())) {
            let (name, value) = option.split_once('=').ok_or_else(|| {
                Error::usage(format!("the Databricks location's option number {position} is not NAME=VALUE"))
            })?;
            let option = Setting { position, name: name.trim().to_owned(), value: decode(value.trim()) };
            if options.iter().any(|other| other.name.eq_ignore_ascii_case(&option.name) && other.value != option.value)
            {
                return Err(Error::usage(format!("the Databricks location has {} twice", option.shown())));
            }
            options.push(option);
        }
        Ok(Self(options))
    }

    /// An empty value counts as none.
    pub fn take(&mut self, name: &str) -> Option<String> {
        let taken = self.0.extract_if(.., |option| option.name.eq_ignore_ascii_case(name)).last();
        taken.map(|option| option.value).filter(|value| !value.is_empty())
    }

    pub fn switch(&mut self, name: &str) -> Result<Option<bool>> {
        match self.take(name).map(|value| value.to_ascii_lowercase()).as_deref() {
            None => Ok(None),
            Some("1" | "true") => Ok(Some(true)),
            Some("0" | "false") => Ok(Some(false)),
            Some(_) => Err(Error::usage(format!("the Databricks location's {name} must be 0 or 1"))),
        }
    }

    pub fn refuse_the_rest(self, advice: &str) -> Result<()> {
        let Some(option) = self.0.first() else { return Ok(()) };
        Err(Error::usage(format!("the Databricks location's {} is unknown: {advice}", option.shown())))
    }
}

impl Setting {
    /// By name only if that looks like one, since it may be the tail of a secret that holds a separator.
    fn shown(&self) -> String {
        if self.name.len() <= 32 && self.name.chars().all(|c| c.is_ascii_alphabetic() || c == '_') {
            format!("option '{}'", self.name)
        } else {
            format!("option number {}", self.position)
        }
    }
}
