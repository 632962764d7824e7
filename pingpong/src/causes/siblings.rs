//! Comparing a port with its siblings, such as the other ports of its host or of its rail.

/// Returns the most common of `values`, and how often it occurs. A tie goes to the greater value.
pub fn usual<T: PartialOrd>(values: impl IntoIterator<Item = T>) -> Option<(T, usize)> {
    let mut tally: Vec<(usize, T)> = Vec::new();
    for value in values {
        match tally.iter_mut().find(|(_, seen)| *seen == value) {
            Some((count, _)) => *count += 1,
            None => tally.push((1, value)),
        }
    }
    let winner = tally.into_iter().reduce(|best, next| if next > best { next } else { best });
    winner.map(|(count, value)| (value, count))
}

#[test]
fn the_majority_wins_and_a_tie_goes_to_the_greater() {
    assert_eq!(usual([200.0, 400.0, 200.0]), Some((200.0, 2)));
    assert_eq!(usual([1024, 4096]), Some((4096, 1)));
    assert_eq!(usual([4096, 1024]), Some((4096, 1)));
    assert_eq!(usual::<u32>([]), None);
}
