//! The names of accounts, which the ledger knows only by their hashes.

use std::collections::{HashMap, HashSet};

use paceline_core::model::AccountId;

use super::Engine;

/// Past this many, the names of accounts that nothing is counted for are forgotten.
const MAX_NAMES: usize = 100_000;

pub(super) type Names = HashMap<AccountId, Box<str>>;

impl Engine {
    /// The name that a key or a call has given it, or else the start of its hash.
    pub fn account_name(&self, account: AccountId) -> String {
        let setup = self.setup();
        let configured =
            setup.rules.accounts.iter().find(|(id, _)| *id == account).map(|(_, name)| name.clone());
        let name = configured.or_else(|| self.names.read().get(&account).map(|name| name.to_string()));
        name.unwrap_or_else(|| account.to_string())
    }

    pub fn has_name_for(&self, account: AccountId) -> bool {
        self.names.read().contains_key(&account)
    }

    pub(super) fn name_count(&self) -> usize {
        self.names.read().len()
    }

    /// From now on, operators see the account of this name by it.
    pub fn name_account(&self, name: &str) {
        if self.name_count() >= MAX_NAMES {
            let counted: HashSet<_> =
                self.state.lock().admission.ledger().accounts().take(MAX_NAMES / 2).collect();
            self.names.write().retain(|account, _| counted.contains(account));
        }
        self.names.write().insert(AccountId::of(name), name.into());
    }

    /// Whether something is counted for an account that only a call can have named, as after a restart.
    pub fn has_accounts_without_names(&self) -> bool {
        !self.accounts_without_names().is_empty()
    }

    /// Takes those of these names that belong to such accounts.
    pub fn recall_names<'a>(&self, names: impl Iterator<Item = &'a str>) {
        let wanted = self.accounts_without_names();
        names.filter(|name| wanted.contains(&AccountId::of(name))).for_each(|name| self.name_account(name));
    }

    fn accounts_without_names(&self) -> HashSet<AccountId> {
        let mut accounts: HashSet<_> = self.state.lock().admission.ledger().accounts().collect();
        let (setup, names) = (self.setup(), self.names.read());
        accounts.retain(|account| *account > AccountId::POOL && !names.contains_key(account));
        setup.rules.accounts.iter().for_each(|(account, _)| _ = accounts.remove(account));
        accounts
    }

    /// By the name that a key or a call gives it, or as [`Engine::account_name`] shows it.
    pub fn find_account(&self, name: &str) -> Option<AccountId> {
        let setup = self.setup();
        let configured = setup.rules.accounts.iter().find(|(_, known)| known.eq_ignore_ascii_case(name));
        let named = AccountId::of(name);
        let is_wanted = |account: &AccountId| {
            *account == named || account.to_string().trim_start_matches('#') == name.trim_start_matches('#')
        };
        configured
            .map(|(id, _)| *id)
            .or_else(|| self.state.lock().admission.ledger().accounts().find(is_wanted))
    }

    /// The counted accounts that are shown with `text` in their name, and one that has it for its hidden name.
    pub fn search_accounts(&self, text: &str) -> HashSet<AccountId> {
        let counted: Vec<_> = self.state.lock().admission.ledger().accounts().collect();
        let (named, text) = (AccountId::of(text), text.to_lowercase());
        let fits = |account: &AccountId| {
            *account == named || self.account_name(*account).to_lowercase().contains(&text)
        };
        counted.into_iter().filter(fits).collect()
    }
}
