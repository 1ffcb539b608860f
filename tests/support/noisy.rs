//! The noisy job: six calls with far more output than an agent needs. A fact that is said nowhere
//! else lies in the middle of each long output.

pub enum Step {
    Shell(&'static str),
    Read(&'static str),
}

pub const STEPS: [Step; 6] = [
    Step::Shell("grep -rn TODO src"),
    Step::Read("service.py"),
    Step::Read("service.py"),
    Step::Shell("cat app.log"),
    Step::Shell("cat bundle.json"),
    Step::Shell("cat src/*.ts"),
];

/// Each path with its content.
pub fn files() -> Vec<(String, String)> {
    let source = |file: usize| -> String {
        let function = |number: usize| {
            let task = if (file, number) == (20, 15) { "FACT-source" } else { "check the input" };
            format!(
                "export function step{file}_{number}(value: number) {{\n  // TODO: {task} of step {number}\n  return value * {number};\n}}\n"
            )
        };
        (0..30).map(function).collect()
    };
    let handler = |number: usize| {
        let fields = (0..17).map(|field| format!("    part_{field} = request.get(\"k{field}\")\n"));
        format!(
            "def handle_{number}(request):\n{}    return part_0\n\n",
            fields.collect::<String>()
        )
    };
    let entry = |number: usize| match number {
        2500 => "2026-01-05T10:41:40Z INFO worker-4 FACT-log\n".to_owned(),
        3000 => "2026-01-05T10:50:00Z ERROR worker-1 lost its connection\n".to_owned(),
        _ => format!(
            "2026-01-05T10:{:02}:{:02}Z INFO worker-{} handled request {number}\n",
            number / 60 % 60,
            number % 60,
            number % 8
        ),
    };
    let record = |number: usize| match number {
        2500 => r#"{"id":2500,"v":"FACT-line"},"#.to_owned(),
        _ => format!(r#"{{"id":{number:04},"v":"abcdefg"}},"#),
    };
    let sources = (0..40).map(|file| (format!("src/module{file:02}.ts"), source(file)));
    let others = [
        ("service.py", (0..30).map(handler).collect()),
        ("app.log", (1..=5000).map(entry).collect()),
        ("bundle.json", format!("[{}null]\n", (0..5000).map(record).collect::<String>())),
    ];
    sources.chain(others.map(|(name, text)| (name.to_owned(), text))).collect()
}
