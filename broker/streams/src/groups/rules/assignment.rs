//! Shares partitions evenly among members, and moves as few as that allows.

use std::cmp::Reverse;

/// Brings each member's sorted list of partitions to its share. Earlier members win ties.
pub fn rebalance(holdings: &mut [Vec<u32>], partitions: u32) {
    let (total, members) = (partitions as usize, holdings.len().max(1));
    let mut by_wealth: Vec<_> = holdings.iter_mut().collect();
    // The larger shares go to those who hold most, since they then give up least.
    by_wealth.sort_by_key(|held| Reverse(held.len()));
    let share = |rank: usize| total / members + usize::from(rank < total % members);
    let mut kept = Vec::new();
    for (rank, held) in by_wealth.iter_mut().enumerate() {
        held.truncate(share(rank));
        kept.extend_from_slice(held);
    }
    kept.sort_unstable();
    let mut free = (0..partitions).filter(|partition| kept.binary_search(partition).is_err());
    for (rank, held) in by_wealth.iter_mut().enumerate() {
        held.extend(free.by_ref().take(share(rank) - held.len()));
        held.sort_unstable();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_are_even_and_only_what_must_move_does() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let partitions = random.u32(1..40);
            let mut holdings = vec![(0..partitions).collect::<Vec<_>>()];
            for _ in 0..60 {
                let joins = holdings.len() == 1 || random.bool();
                let must_move = if joins {
                    holdings.push(Vec::new());
                    partitions as usize / holdings.len()
                } else {
                    holdings.remove(random.usize(..holdings.len())).len()
                };
                let before = holdings.clone();
                rebalance(&mut holdings, partitions);

                let mut all = holdings.concat();
                all.sort_unstable();
                assert!(all.into_iter().eq(0..partitions), "seed {seed}");
                let sizes = || holdings.iter().map(Vec::len);
                assert!(sizes().max().unwrap() - sizes().min().unwrap() <= 1);
                let gained = |(now, before): (&Vec<u32>, &Vec<u32>)| {
                    now.iter().filter(|held| !before.contains(held)).count()
                };
                let moved: usize = holdings.iter().zip(&before).map(gained).sum();
                assert_eq!(moved, must_move, "seed {seed}");
            }
        }
    }
}
