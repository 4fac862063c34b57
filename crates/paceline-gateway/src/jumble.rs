//! Seeded nonsense for the tests of parsers that the targets in fuzz/ cannot reach.

const ROUNDS: usize = 5000;
const AWKWARD: &[&str] = &[
    "0",
    "9",
    ".",
    "-",
    "1e308",
    "18446744073709551616",
    " ",
    "\t",
    "é",
    "İ",
    "日",
    "\"",
    "\\",
    "%",
    "/",
    ":",
    ",",
];

/// Texts made of a few `pieces` each, now and then with one that troubles any parser.
pub(crate) fn jumbles<'a>(pieces: &'a [&'a str]) -> impl Iterator<Item = String> + 'a {
    let mut random = fastrand::Rng::with_seed(1);
    (0..ROUNDS).map(move |_| {
        let count = random.usize(..8);
        let piece = |_| {
            let from = if random.u8(..4) == 0 { AWKWARD } else { pieces };
            from[random.usize(..from.len())]
        };
        (0..count).map(piece).collect()
    })
}
