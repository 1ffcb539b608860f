//! A seeded mutation fuzzer. By default each target gets a few rounds. `HANKWEAVE_TEST_FUZZ_SECONDS`
//! runs each for that long instead, and `HANKWEAVE_TEST_SEED` varies the inputs.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use fastrand::Rng;
use serde_json::{Value, json};

const SCRAPS: [&str; 24] = [
    "\n",
    "\r",
    "\0",
    "\"",
    "'",
    "\\",
    "`",
    "$(",
    ")",
    "{",
    "}",
    "[",
    "*",
    "/",
    "..",
    ":",
    "é",
    "🙂",
    "\u{feff}",
    "<%",
    "%>",
    "-1",
    "1e999",
    "99999999999999999999",
];

/// Gives `target` damaged copies of the `seeds`, each with the index of its seed.
pub fn fuzz(seeds: &[impl AsRef<[u8]>], rounds: usize, mut target: impl FnMut(usize, &[u8])) {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let mut rng = Rng::with_seed(number("HANKWEAVE_TEST_SEED").unwrap_or(1));
    let (seconds, started) = (number("HANKWEAVE_TEST_FUZZ_SECONDS"), Instant::now());
    let goes_on = |round: &usize| {
        seconds.map_or(*round < rounds, |limit| started.elapsed().as_secs() < limit)
    };
    let tried = (0..).take_while(goes_on).map(|round| {
        let seed = round % seeds.len();
        let (bytes, changes) = (seeds[seed].as_ref(), 0..rng.usize(1..4));
        let input = match str::from_utf8(bytes) {
            Ok(text) => changes.fold(text.to_owned(), |it, _| mutate(&it, &mut rng)).into_bytes(),
            Err(_) => changes.fold(bytes.to_vec(), |it, _| mutate_binary(it, &mut rng)),
        };
        if catch_unwind(AssertUnwindSafe(|| target(seed, &input))).is_err() {
            let kept =
                std::env::temp_dir().join(format!("hankweave-fuzz-{}-{round}", std::process::id()));
            std::fs::write(&kept, &input).unwrap();
            panic!("round {round} on seed {seed} failed; its input is in {}", kept.display());
        }
    });
    println!("{} inputs", tried.count());
}

fn mutate_binary(mut bytes: Vec<u8>, rng: &mut Rng) -> Vec<u8> {
    let at = rng.usize(..=bytes.len());
    match (rng.u8(..10), bytes.get_mut(at)) {
        (1.., Some(byte)) => *byte = rng.u8(..),
        _ => bytes.truncate(at),
    }
    bytes
}

fn mutate(text: &str, rng: &mut Rng) -> String {
    let mut lines: Vec<String> = text.split('\n').map(String::from).collect();
    let (one, other) = (rng.usize(..lines.len()), rng.usize(..lines.len()));
    let line = lines[one].clone();
    let (lead, rest) = line.split_at(line.find('{').unwrap_or(0));
    match (rng.u8(..10), serde_json::from_str::<Value>(rest)) {
        (0, _) => lines.insert(other, line),
        (1, _) if lines.len() > 1 => drop(lines.remove(one)),
        (2, _) => lines.swap(one, other),
        (3..9, Ok(mut value)) => {
            change(&mut value, rng);
            lines[one] = format!("{lead}{value}");
        }
        _ => lines[one] = splice(&line, rng),
    }
    lines.join("\n")
}

fn splice(text: &str, rng: &mut Rng) -> String {
    let start = text.floor_char_boundary(rng.usize(..=text.len()));
    let end = text.ceil_char_boundary(text.len().min(start + rng.usize(..4) * rng.usize(..4)));
    let scrap = if rng.u8(..4) == 0 { &text[..start] } else { rng.choice(SCRAPS).unwrap() };
    format!("{}{scrap}{}", &text[..start], &text[end..])
}

fn change(value: &mut Value, rng: &mut Rng) {
    let goes_deeper = rng.u8(..12) > 0;
    match value {
        Value::Object(fields) if goes_deeper && !fields.is_empty() => {
            change(rng.choice(fields.values_mut()).unwrap(), rng);
        }
        Value::Array(items) if goes_deeper && !items.is_empty() => {
            change(rng.choice(items).unwrap(), rng)
        }
        Value::String(text) if goes_deeper => *text = splice(text, rng),
        Value::Number(_) if goes_deeper => {
            let edges = [
                json!(0),
                json!(1),
                json!(7),
                json!(-1),
                json!(u32::MAX),
                json!(u64::MAX),
                json!(1e308),
            ];
            *value = rng.choice(edges).unwrap();
        }
        _ => {
            *value = rng
                .choice([json!(null), json!(true), json!(""), json!([]), json!({}), json!(2)])
                .unwrap()
        }
    }
}
