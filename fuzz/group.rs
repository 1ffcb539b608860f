//! The source of every binary here. Each runs one group of the targets that `src/support/fuzz.rs`
//! describes, and an input's first line names the one that gets the rest.

#![no_main]

use hankweave as _;

macro_rules! groups {
    ($($group:ident: [$($target:ident),* $(,)?])*) => {
        // SAFETY: `fuzz_target!` in the library defines each of them with this signature.
        unsafe extern "Rust" {
            $($(safe fn $target(bytes: &[u8]);)*)*
        }

        fn run(input: &[u8]) {
            match env!("CARGO_BIN_NAME") {
                $(stringify!($group) => {$(
                    let first_line = concat!(stringify!($target), "\n").as_bytes();
                    if let Some(bytes) = input.strip_prefix(first_line) {
                        $target(bytes);
                    }
                )*})*
                other => panic!("{other} is no group"),
            }
        }
    };
}

groups! {
    model_replies: [
        fuzz_replies, fuzz_arguments, fuzz_errors, fuzz_tool_schemas, fuzz_bedrock_frames,
        fuzz_model_listings, fuzz_model_tables,
    ]
    agent_logs: [
        fuzz_agent_output, fuzz_log_files, fuzz_scripts, fuzz_stray_calls, fuzz_transcripts,
        fuzz_acp_messages, fuzz_codex_messages, fuzz_hooked_searches,
    ]
    secrets: [fuzz_variables, fuzz_dotenv_files, fuzz_pi_files]
    commands: [fuzz_commands, fuzz_rules, fuzz_hosts, fuzz_families, fuzz_directory_reports]
    hank_files: [fuzz_hanks, fuzz_sentinel_files, fuzz_documents]
    prompts: [fuzz_prompts, fuzz_templates, fuzz_instructions, fuzz_notes]
    names: [fuzz_globs, fuzz_file_names, fuzz_copy_targets, fuzz_addresses, fuzz_routes]
    tool_text: [
        fuzz_csv_files, fuzz_shortening, fuzz_outlines, fuzz_edits, fuzz_rewrites, fuzz_wrapping,
    ]
    clients: [fuzz_frames, fuzz_requests, fuzz_command_lines]
    record_logs: [fuzz_damaged_logs, fuzz_logs_without_checksums, fuzz_facts, fuzz_imports]
    journals: [fuzz_damaged_journals, fuzz_pointers, fuzz_data_manifests]
    binary_formats: [
        fuzz_bundle_locks, fuzz_bundle_names, fuzz_damaged_bundles, fuzz_parcels, fuzz_trees,
        fuzz_packs, fuzz_deltas, fuzz_moved_files, fuzz_databases,
    ]
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| run(input));
