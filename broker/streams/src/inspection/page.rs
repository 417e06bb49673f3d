//! Searching a listing, and cutting one page out of it.

use std::cmp::Ordering;

#[derive(Debug, Clone)]
pub struct Query {
    /// In lower case.
    pub search: String,
    pub offset: usize,
    pub limit: usize,
    is_reversed: bool,
}

#[derive(Debug)]
pub struct ListPage<T> {
    /// How many there are, matched or not.
    pub total: usize,
    pub matched: usize,
    pub items: Vec<T>,
}

impl Query {
    pub const MAX_LIMIT: usize = 1000;

    pub fn new(search: &str, offset: usize, limit: usize) -> Self {
        Self {
            search: search.to_lowercase(),
            offset,
            limit,
            is_reversed: false,
        }
    }

    /// Whether the order is from last to first.
    pub fn reversed(self, is_reversed: bool) -> Self {
        Self {
            is_reversed,
            ..self
        }
    }

    /// Whether any of the texts contains what is searched for, in either case.
    pub fn finds<'a>(&self, texts: impl IntoIterator<Item = &'a str>) -> bool {
        let contains = |text: &str| text.to_lowercase().contains(&self.search);
        self.search.is_empty() || texts.into_iter().any(contains)
    }

    /// Sorts only as far as the page's end. Items that `order` finds equal are shown once.
    pub fn page<T>(
        &self,
        total: usize,
        mut items: Vec<T>,
        order: impl Fn(&T, &T) -> Ordering,
    ) -> ListPage<T> {
        let order = |a: &T, b: &T| match self.is_reversed {
            true => order(b, a),
            false => order(a, b),
        };
        let (matched, end) = (items.len(), self.offset.saturating_add(self.limit));
        if end < matched {
            items.select_nth_unstable_by(end, &order);
            items.truncate(end);
        }
        if self.offset < items.len() {
            items.select_nth_unstable_by(self.offset, &order);
        }
        let mut items = items.split_off(self.offset.min(items.len()));
        items.sort_unstable_by(&order);
        items.dedup_by(|a, b| order(a, b).is_eq());
        ListPage {
            total,
            matched,
            items,
        }
    }
}

impl<T> ListPage<T> {
    /// The same page, with other things for its items.
    pub fn with<U>(&self, items: impl IntoIterator<Item = U>) -> ListPage<U> {
        ListPage {
            total: self.total,
            matched: self.matched,
            items: items.into_iter().collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_is_that_part_of_the_sorted_whole() {
        let mut all: Vec<_> = (0..100).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut all);
        for offset in [0, 1, 92, 93, 99, 100, 101, usize::MAX] {
            let page = Query::new("", offset, 7).page(100, all.clone(), usize::cmp);
            let expected: Vec<_> = (0..100).skip(offset).take(7).collect();
            assert_eq!((page.matched, page.items), (100, expected));
            let query = Query::new("", offset, 7).reversed(true);
            let expected: Vec<_> = (0..100).rev().skip(offset).take(7).collect();
            assert_eq!(query.page(100, all.clone(), usize::cmp).items, expected);
        }
    }
}
