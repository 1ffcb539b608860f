//! One suite for every harness, each with its real program against the scripted server. The table in
//! `docs/reference/other-agents.md` is its result.

mod acp_logins;
mod agent;
mod any_agent;
mod codex_only;
mod conversations;
mod failures;
mod guards;
mod kills;
mod loading;
mod together;

/// Makes a test of each check for each harness, and lists the checks for the table.
macro_rules! on_every_harness {
    ($($module:ident :: $check:ident => $row:literal,)*) => {
        const ROWS: &[&str] = &[$($row),*];
        on_every_harness!(@on builtin, Builtin, "needs bubblewrap and an MCP server", $($module::$check)*);
        on_every_harness!(@on claude_code, Claude, "needs Claude Code", $($module::$check)*);
        on_every_harness!(@on codex, Codex, "needs Codex", $($module::$check)*);
        on_every_harness!(@on gemini, Gemini, "needs Gemini CLI", $($module::$check)*);
        on_every_harness!(@on opencode, Opencode, "needs opencode", $($module::$check)*);
    };
    (@on $name:ident, $agent:ident, $needs:literal, $($module:ident :: $check:ident)*) => {
        mod $name {
            $(#[test]
            #[ignore = $needs]
            fn $check() {
                super::$module::$check(super::agent::Agent::$agent);
            })*
        }
    };
}

on_every_harness! {
    conversations::work_is_logged_booked_and_replayed => "Events, the agent log, sentinels, `--report` and replay",
    conversations::a_conversation_goes_on_and_repairs => "`continue-previous` and repairs",
    conversations::a_retry_starts_where_the_previous_codon_ended => "A retry without the failed attempt's turns",
    conversations::a_message_arrives_once => "`--say`",
    conversations::a_kill_or_a_stop_resumes_inside_the_codon => "Resume inside the codon, with no process left",
    kills::random_kills_lose_no_work => "The same after a kill at any moment",
    guards::rules_hold_and_a_person_is_asked => "Permission rules and approvals",
    guards::the_sandbox_holds => "The sandbox",
    guards::keys_and_secrets_stay_out => "The key is kept from commands, and secrets from the provider",
    guards::a_ceiling_stops_it_within_one_reply => "An exact ledger and a dollar ceiling",
    guards::a_loop_is_stopped => "The loop guard",
    guards::an_mcp_server_is_used => "MCP servers",
    failures::failures_are_typed_and_keep_the_conversation => "Typed failures",
    failures::a_cut_reply_is_not_the_end => "A reply that the output limit cut is not taken for the end",
    failures::a_malformed_call_is_not_the_end => "Nor is a reply whose call cannot be read",
    failures::a_silent_model_is_given_up_on => "The idle limit",
    failures::a_limit_is_waited_out_and_a_fallback_takes_over => "`waitForQuotaSeconds` and `fallbackModels`",
}
