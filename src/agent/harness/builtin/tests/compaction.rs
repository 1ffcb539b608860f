use super::*;

/// Rounds whose results hold about 1,000 tokens each.
fn rounds(count: usize) -> impl Iterator<Item = provider::Reply> {
    (0..count).map(|n| bash(&format!("echo result-{n}; seq 1000")))
}

fn compacting(execution: &Execution) -> Assignment {
    Assignment { auto_compact: true, ..execution.job("a") }
}

#[tokio::test]
async fn without_auto_compact_an_overflow_is_a_full_context() {
    let server = Server::start(rounds(2).chain([too_long()]));
    let execution = Execution::live(&server);
    let run = execution.run(execution.job("a")).await;
    run.failed(FaultKind::ContextFull, "too long");
    assert_eq!((server.requests().len(), run.outcome.compacted), (3, false));
}

#[tokio::test]
async fn near_the_limit_the_old_part_is_summarised_and_the_recent_part_kept() {
    let nearly_full = bash("echo newest").usage(185_000, 20);
    let server =
        Server::start(rounds(6).chain([nearly_full, reply().text("The gist."), done().forever()]));
    let execution = Execution::live(&server);
    let run = execution.run(compacting(&execution)).await.succeeded();
    run.matches_ledger(&server);
    assert!(run.outcome.compacted);
    let boundary = run.log.iter().find(|line| line["subtype"] == "compact_boundary").unwrap();
    assert_eq!(boundary["compact_metadata"]["trigger"], "auto");

    let [.., summary, next] = &server.requests()[..] else { panic!() };
    assert!(
        summary.tools.is_empty() && summary.mentions("result-0") && !summary.mentions("newest")
    );
    assert!(next.mentions("The gist.") && next.mentions("Do a.") && !next.mentions("result-0"));
    assert_eq!(next.results().last().unwrap().0, "newest\n");

    let later = Assignment { continues: Some(run.session()), ..execution.job("b") };
    execution.run(later).await.succeeded();
    assert!(server.requests().pop().unwrap().extends(next));
}

#[tokio::test]
async fn openais_models_are_compacted_before_their_input_limit() {
    let nearly_full = bash("echo newest").usage(260_000, 20);
    let server = Server::start(rounds(6).chain([nearly_full, reply().text("The gist."), done()]));
    let mut execution = Execution::live(&server);
    let model = &mut execution.model;
    (model.id, model.context_limit, model.output_limit) = ("gpt-5".into(), 400_000, 128_000);
    model.provider.api = crate::model::catalog::Api::OpenaiResponses;
    assert!(execution.run(compacting(&execution)).await.succeeded().outcome.compacted);
}

#[tokio::test]
async fn a_provider_that_counts_nothing_is_compacted_by_estimate() {
    let server = Server::answering(|seen| match seen.number {
        _ if seen.tools.is_empty() => reply().text("The gist."),
        0..20 => bash(&format!("echo {}; seq 1000", seen.number)).usage(0, 0),
        _ => done(),
    });
    let mut execution = Execution::live(&server);
    execution.model.context_limit = 10_000;
    let run = execution.run(compacting(&execution)).await.succeeded();
    assert!(run.outcome.compacted && server.refusals().is_empty());
    let size =
        |seen: &provider::Seen| seen.results().iter().map(|(text, _)| text.len()).sum::<usize>();
    assert!(server.requests().iter().all(|seen| size(seen) < 40_000));
}

#[tokio::test]
async fn an_overflow_compacts_twice_at_most_before_it_fails() {
    let gist = || reply().text("The gist.");
    let server = Server::start(rounds(6).chain([too_long(), gist(), done()]));
    let execution = Execution::live(&server);
    assert!(execution.run(compacting(&execution)).await.succeeded().outcome.compacted);

    let server =
        Server::start(rounds(6).chain([too_long(), gist(), too_long(), gist(), too_long()]));
    let execution = Execution::live(&server);
    let run = execution.run(compacting(&execution)).await;
    run.failed(FaultKind::ContextFull, "too long");
    run.matches_ledger(&server);
    assert_eq!(server.requests()[10].items.len(), 1);
}

#[tokio::test]
async fn refused_summaries_are_few_each_smaller_and_each_paid_for() {
    let server = Server::start(rounds(6).chain([too_long(), reply(), too_long().forever()]));
    let execution = Execution::live(&server);
    let run = execution.run(compacting(&execution)).await;
    run.failed(FaultKind::ContextFull, "3 tries to compact it failed");
    run.matches_ledger(&server);
    let sizes: Vec<_> =
        server.requests()[6..].iter().map(|seen| seen.body.to_string().len()).collect();
    assert!(sizes.len() == 4 && sizes.is_sorted_by(|a, b| a > b), "{sizes:?}");
}

#[tokio::test]
async fn a_prompt_that_is_too_long_by_itself_costs_no_summary() {
    let server = Server::start([too_long().forever()]);
    let execution = Execution::live(&server);
    execution.run(compacting(&execution)).await.failed(FaultKind::ContextFull, "too long");
    assert_eq!(server.requests().len(), 1);
}

#[tokio::test]
async fn a_summary_that_uses_up_the_budget_is_the_last_request() {
    let server =
        Server::start(rounds(6).chain([too_long(), reply().text("The gist.").usage(9000, 1)]));
    let execution = Execution::live(&server);
    let stop_on_summary = |report: &Report, stop: &Stop| {
        if matches!(report, Report::Spent(spend) if spend.tokens.input_tokens == 9000) {
            stop.spending.cancel();
        }
    };
    let run = execution.watch(compacting(&execution), stop_on_summary).await;
    assert_eq!((run.outcome.end, server.requests().len()), (End::Stopped, 8));
}

#[tokio::test]
async fn a_retold_conversation_is_summarised_and_not_repeated_as_the_task() {
    let server = Server::start(rounds(6).chain([too_long(), reply().text("The gist."), done()]));
    let execution = Execution::live(&server);
    let prompt = "<earlier-conversation>\nIt returned: retold\n</earlier-conversation>\n\nDo a.";
    execution.run(Assignment { prompt: prompt.into(), ..compacting(&execution) }).await.succeeded();
    let [.., summary, next] = &server.requests()[..] else { panic!() };
    assert!(summary.mentions("retold") && !next.mentions("retold") && next.mentions("Do a."));
}
