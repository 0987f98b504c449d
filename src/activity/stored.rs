//! Activity in the store: a summary, and a ring of pages.
//!
//! The summary gives each call of a batch a number, and the number says which page takes the call. A new page replaces
//! the oldest. So the documents are few and have known names, and nothing needs to be listed or removed.

use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use super::tally::{Counts, Tally};
use crate::clock::now_ms;
use crate::crypto::{digest, random};
use crate::store::{self, DocumentContent, DocumentId, StoreClient};

/// How many calls can be searched.
pub(super) const CALLS_KEPT: usize = 10_000;
const CALLS_PER_PAGE: u64 = 250;
/// The newest page is not full, so there is one more than the calls need.
const PAGES: u64 = CALLS_KEPT as u64 / CALLS_PER_PAGE + 1;
const KEEP: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Serialize, Deserialize)]
struct Summary {
    /// A random name for this numbering. A new one starts when the store has lost the summary.
    series: String,
    /// The number that the next call gets.
    next: u64,
    tally: Tally,
}

/// A page's first line is its series and its number. Each further line is a call.
struct Page<'a> {
    series: &'a str,
    number: u64,
    lines: &'a str,
}

/// Stores a batch, and returns how many of its calls may not have been stored.
pub(super) async fn append(store: &StoreClient, mut lines: &[String], tally: &Tally) -> usize {
    let Ok((series, mut next)) = take_numbers(store, lines.len() as u64, tally).await else { return lines.len() };
    let mut parts = Vec::new();
    while !lines.is_empty() {
        let room = (CALLS_PER_PAGE - next % CALLS_PER_PAGE) as usize;
        let (part, rest) = lines.split_at(room.min(lines.len()));
        parts.push((next / CALLS_PER_PAGE, part));
        (next, lines) = (next + part.len() as u64, rest);
    }
    let results = join_all(parts.iter().map(|(number, part)| add_to_page(store, &series, *number, part))).await;
    parts.iter().zip(results).filter(|(_, result)| result.is_err()).map(|((_, part), _)| part.len()).sum()
}

/// Gives `visit` the lines of each page, oldest page first.
pub(super) async fn read_pages(store: &StoreClient, mut visit: impl FnMut(&str)) -> store::Result<()> {
    let summary = read_summary(store).await?;
    let end = summary.next.div_ceil(CALLS_PER_PAGE);
    for number in end.saturating_sub(PAGES)..end {
        let found = store.count_error(store.backend.document(&page_id(number)).await)?;
        let page = found.as_ref().and_then(|found| Page::parse(&found.content));
        // A later page may have replaced this one since the summary was read.
        if let Some(page) = page.filter(|page| page.series == summary.series && page.number >= number) {
            visit(page.lines);
        }
    }
    Ok(())
}

/// The start of each of the last 24 hours, in Unix milliseconds, and the calls of all replicas in it.
pub(crate) async fn last_day(store: &StoreClient) -> store::Result<Vec<(u64, Counts)>> {
    Ok(read_summary(store).await?.tally.last_day(now_ms()))
}

async fn read_summary(store: &StoreClient) -> store::Result<Summary> {
    let found = store.count_error(store.backend.document(&summary_id()).await)?;
    Ok(Summary::decode(found.as_ref().map(|found| found.content.as_str())))
}

/// Returns the series, and the first of `count` numbers.
async fn take_numbers(store: &StoreClient, count: u64, tally: &Tally) -> store::Result<(String, u64)> {
    let advance = |content: Option<&str>| {
        let mut summary = Summary::decode(content);
        let first = summary.next;
        summary.next += count;
        summary.tally.add(tally, now_ms());
        let text = serde_json::to_string(&summary).expect("a summary is plain data");
        (Some(DocumentContent { text, keep: KEEP }), (summary.series, first))
    };
    store.update_document(&summary_id(), advance).await
}

async fn add_to_page(store: &StoreClient, series: &str, number: u64, lines: &[String]) -> store::Result<()> {
    let add = |content: Option<&str>| {
        let earlier = match content.and_then(Page::parse).filter(|page| page.series == series) {
            // Other replicas have stored so many calls since that these are no longer among the latest.
            Some(page) if page.number > number => return (None, ()),
            Some(page) if page.number == number => page.lines,
            _ => "",
        };
        // After a failover, numbers can be given out again. A page then keeps its size and loses its first lines.
        let kept = Vec::from_iter(earlier.lines().rev().take(CALLS_PER_PAGE as usize - lines.len()));
        let heading = format!("{series} {number}");
        let all = [heading.as_str()].into_iter().chain(kept.into_iter().rev()).chain(lines.iter().map(String::as_str));
        (Some(DocumentContent { text: Vec::from_iter(all).join("\n"), keep: KEEP }), ())
    };
    store.update_document(&page_id(number), add).await
}

impl Summary {
    /// A summary that cannot be read is replaced like one that is lost.
    fn decode(content: Option<&str>) -> Self {
        let stored = content.and_then(|content| serde_json::from_str(content).ok());
        stored.unwrap_or_else(|| Self { series: random::hex::<8>(), next: 0, tally: Tally::default() })
    }
}

impl<'a> Page<'a> {
    fn parse(content: &'a str) -> Option<Self> {
        let (heading, lines) = content.split_once('\n')?;
        let (series, number) = heading.split_once(' ')?;
        Some(Self { series, number: number.parse().ok()?, lines })
    }
}

fn summary_id() -> DocumentId {
    DocumentId::new("activity", &digest::sha256(b"summary"))
}

fn page_id(number: u64) -> DocumentId {
    DocumentId::new("activity", &digest::of_fields(["page", &(number % PAGES).to_string()]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::DocumentChange;
    use crate::testing::MemoryStore;

    async fn append_numbers(store: &StoreClient, numbers: std::ops::Range<usize>) {
        let lines = Vec::from_iter(numbers.map(|number| number.to_string()));
        assert_eq!(append(store, &lines, &Tally::default()).await, 0);
    }

    async fn stored_numbers(store: &StoreClient) -> Vec<usize> {
        let mut numbers = Vec::new();
        let add = |lines: &str| numbers.extend(lines.lines().map(|line| line.parse::<usize>().unwrap()));
        read_pages(store, add).await.unwrap();
        numbers
    }

    #[tokio::test(start_paused = true)]
    async fn the_ring_holds_the_latest_calls_whatever_the_size_of_the_batches() {
        let (store, mut count) = (MemoryStore::new().client(), 0);
        for size in [1, 249, 250, 7, CALLS_KEPT, 3, 9999, 251, CALLS_KEPT, 240] {
            append_numbers(&store, count..count + size).await;
            count += size;
            let stored = stored_numbers(&store).await;
            assert!((count.min(CALLS_KEPT)..=CALLS_KEPT + CALLS_PER_PAGE as usize).contains(&stored.len()));
            assert_eq!(stored, Vec::from_iter(count - stored.len()..count));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn pages_that_outlast_their_summary_do_not_hide_new_calls() {
        let store = MemoryStore::new().client();
        for _ in 0..2 {
            append_numbers(&store, 0..CALLS_KEPT).await;
        }
        let version = store.backend.document(&summary_id()).await.unwrap().unwrap().version;
        let _ = store.backend.swap_document(&DocumentChange::new(&summary_id(), Some(version), None)).await.unwrap();
        append_numbers(&store, 5..8).await;
        assert_eq!(stored_numbers(&store).await, [5, 6, 7]);
    }
}
