//! A namespace's tokens: a row of cells in the store, and a copy in each process.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::RwLock;
use penstock_backend::{BackendError, NamespaceId, RowKey};
use penstock_codec::{decode_metadata, encode_metadata};
use tokio::sync::Semaphore;

use crate::{Catalog, CatalogError, Grant, Namespace, Result, Token, TokenId};

const PAGE_TOKENS: usize = 1000;
/// Few enough for one deadline on a busy cluster.
const WRITE_TOKENS: usize = 256;
const PRELOAD_RETRY: Duration = Duration::from_secs(5);
/// For each namespace, so that a fleet with revoked tokens cannot take up the store.
const LOOKUPS_AT_ONCE: usize = 8;
const LOOKUP_WAIT_MAX: Duration = Duration::from_secs(3);

/// Belongs to one token generation. The next starts empty, so nothing read before a revocation outlives it.
pub(crate) struct KnownTokens {
    by_id: RwLock<HashMap<TokenId, Arc<Token>>>,
    is_preloaded: AtomicBool,
    lookups: Semaphore,
}

impl Default for KnownTokens {
    fn default() -> Self {
        Self {
            by_id: RwLock::default(),
            is_preloaded: false.into(),
            lookups: Semaphore::new(LOOKUPS_AT_ONCE),
        }
    }
}

pub(crate) fn row(namespace: NamespaceId) -> RowKey {
    RowKey::new(namespace, "tokens")
}

/// A cell for each id that was revoked, holding the time.
pub(crate) fn revoked_row(namespace: NamespaceId) -> RowKey {
    RowKey::new(namespace, "revoked-tokens")
}

impl Catalog {
    /// `None` if there is no such token; an error if that cannot be told. A known token costs no backend call.
    pub async fn authenticate(
        &self,
        secret: &str,
    ) -> Result<Option<(Arc<Namespace>, Arc<Token>)>, BackendError> {
        let Some((prefix, id)) = Token::address(secret) else { return Ok(None) };
        let find = || {
            let snapshot = self.snapshot();
            let id = snapshot.by_token_prefix.get(&prefix).copied().unwrap_or(prefix);
            match snapshot.is_being_restored(id) {
                // Not a refusal, after which a device would drop its events.
                true => Err(BackendError::unavailable("check the token", "its namespace is being restored")),
                false => Ok(snapshot.by_id.get(&id).cloned()),
            }
        };
        let mut found = find();
        if !matches!(found, Ok(Some(_))) {
            self.refresh().await?;
            found = find();
        }
        let Some((namespace, known)) = found? else { return Ok(None) };
        let mut token = known.by_id.read().get(&id).cloned();
        if token.is_none() {
            let turn = tokio::time::timeout(LOOKUP_WAIT_MAX, known.lookups.acquire()).await;
            let _turn =
                turn.map_err(|_| BackendError::unavailable("look up a token", "too many are unknown"))?;
            token = self.stored_token(namespace.id, id).await?.map(Arc::new);
            known.by_id.write().extend(token.clone().map(|token| (id, token)));
        }
        let is_current = |token: &Token| token.grant.expires.is_none_or(|expires| self.clock.now() < expires);
        Ok(token
            .filter(|token| token.opens_with(secret) && is_current(token))
            .map(|token| (namespace, token)))
    }

    async fn stored_token(&self, namespace: NamespaceId, id: TokenId) -> Result<Option<Token>, BackendError> {
        let row = row(namespace);
        let cell = self.store.get_cell(&row, &id.to_string()).await?;
        cell.map(|bytes| decode_metadata(&bytes).map_err(|error| error.at(&row))).transpose()
    }

    pub async fn token(&self, namespace: NamespaceId, id: TokenId) -> Result<Token> {
        let token = self.stored_token(namespace, id).await?;
        token.ok_or_else(|| CatalogError::NotFound { what: "token", name: id.to_string() })
    }

    /// Loads tokens before they are first used, so that a fleet can reconnect while the store is down.
    pub(crate) async fn preload_tokens(&self) {
        let mut changes = self.changes();
        loop {
            let snapshot = changes.borrow_and_update().clone();
            let mut outcome = Ok(());
            for (&namespace, (_, known)) in &snapshot.by_id {
                if outcome.is_ok() && !known.is_preloaded.load(Ordering::Relaxed) {
                    let keep = |token: Token| drop(known.by_id.write().insert(token.id, Arc::new(token)));
                    outcome = self.visit_tokens(namespace, keep).await;
                    known.is_preloaded.store(outcome.is_ok(), Ordering::Relaxed);
                }
            }
            match outcome {
                Ok(()) => drop(changes.changed().await),
                Err(_) => tokio::time::sleep(PRELOAD_RETRY).await,
            }
        }
    }

    /// In the order of their ids; fewer than `limit` only at the end.
    pub async fn page_tokens(
        &self,
        namespace: NamespaceId,
        after: Option<TokenId>,
        limit: usize,
    ) -> Result<Vec<Token>> {
        let (row, after) = (row(namespace), after.map(|id| id.to_string()).unwrap_or_default());
        let cells = self.store.page_cells(&row, &after, limit).await?;
        cells.iter().map(|(_, bytes)| Ok(decode_metadata(bytes).map_err(|error| error.at(&row))?)).collect()
    }

    pub async fn visit_tokens(&self, namespace: NamespaceId, mut visit: impl FnMut(Token)) -> Result<()> {
        let mut after = None;
        loop {
            let page = self.page_tokens(namespace, after, PAGE_TOKENS).await?;
            after = page.get(PAGE_TOKENS - 1).map(|token| token.id);
            page.into_iter().for_each(&mut visit);
            if after.is_none() {
                return Ok(());
            }
        }
    }

    /// Gives each token with its secret, which is kept nowhere.
    pub async fn create_tokens(
        &self,
        namespace: NamespaceId,
        grants: Vec<Grant>,
    ) -> Result<Vec<(Token, String)>> {
        let prefix = self.snapshot().token_prefix(namespace);
        let issue = |grant| Token::issue(prefix, grant, self.clock.now(), &*self.random);
        let issued: Vec<_> = grants.into_iter().map(issue).collect();
        self.put_tokens(namespace, issued.iter().map(|(token, _)| token.clone()).collect()).await?;
        Ok(issued)
    }

    pub async fn put_tokens(&self, namespace: NamespaceId, tokens: Vec<Token>) -> Result<()> {
        for some in tokens.chunks(WRITE_TOKENS) {
            let cells = some.iter().map(|token| (token.id.to_string(), encode_metadata(token))).collect();
            self.store.put_cells(&row(namespace), cells).await?;
        }
        Ok(())
    }

    /// Stores a changed token, and makes every process see the change.
    pub async fn replace_token(&self, namespace: NamespaceId, token: Token) -> Result<()> {
        let cell = token.id.to_string();
        self.put_tokens(namespace, vec![token]).await?;
        // A revocation may have come since the token was read, and this write must not undo it.
        if self.store.get_cell(&revoked_row(namespace), &cell).await?.is_some() {
            self.store.delete_cell(&row(namespace), &cell).await?;
        }
        self.raise_token_generation(namespace).await
    }

    /// Safe to repeat, also with ids that are gone: a failed try may have left other processes holding them.
    pub async fn revoke_tokens(&self, namespace: NamespaceId, ids: &[TokenId]) -> Result<()> {
        for cell in ids.iter().map(TokenId::to_string) {
            self.store.put_cell(&revoked_row(namespace), &cell, encode_metadata(&self.clock.now())).await?;
            self.store.delete_cell(&row(namespace), &cell).await?;
        }
        self.raise_token_generation(namespace).await
    }

    pub(crate) async fn raise_token_generation(&self, id: NamespaceId) -> Result<()> {
        self.change(|directory| {
            let ours = directory.namespaces.iter_mut().filter(|namespace| namespace.id == id);
            ours.for_each(|namespace| namespace.token_generation += 1);
            Ok(())
        })
        .await
    }
}
