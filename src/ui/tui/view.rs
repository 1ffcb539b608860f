//! The layout: a header with bars, the plan, the activity, and a footer with the keys.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Padding, Paragraph};

use super::Role;
use super::app::App;
use super::text::fit;
use crate::protocol::{
    CodonState, Command, Consumption, ExecutionState, Phase, PlanRow, RunState, Time,
};
use crate::support::printable::one_line;
use crate::support::text::{dollars, elapsed};

/// From this width on, the plan is beside the activity and not above it.
const WIDE: u16 = 110;
const PLAN_WIDTH: u16 = 44;
const SHORTEST_NAME: usize = 8;
const SPINNER: [&str; 4] = ["◐", "◓", "◑", "◒"];

pub fn draw(frame: &mut Frame, app: &mut App) {
    let meters = meters(app, frame.area().width.into());
    let [header, bars, body, status, footer] =
        Layout::vertical([Length(1), Length(meters.len() as u16), Fill(1), Length(1), Length(1)])
            .areas(frame.area());
    draw_header(frame, header, app);
    frame.render_widget(Paragraph::new(meters), bars);

    let rows = plan_rows(app).len().min(usize::from(body.height / 3)) as u16;
    let [plan, feed] = match body.width {
        _ if rows == 0 => [Rect::ZERO, body],
        WIDE.. => Layout::horizontal([Length(PLAN_WIDTH), Fill(1)]).areas(body),
        _ => Layout::vertical([Length(rows + 2), Fill(1)]).areas(body),
    };
    draw_plan(frame, plan, app);
    draw_feed(frame, feed, app);
    frame.render_widget(status_line(app), status);
    frame.render_widget(key_line(app), footer);
    if let Some(dialog) = &app.dialog {
        frame.buffer_mut().set_style(body, Style::new().not_bold().dim());
        dialog.draw(frame);
    }
    if !app.colour {
        frame.buffer_mut().content.iter_mut().for_each(|cell| cell.fg = Color::Reset);
    }
}

fn draw_header(frame: &mut Frame, area: Rect, app: &App) {
    let phase = match (app.view.as_ref().map(|view| view.state), app.phase()) {
        (None, _) => "connected".dim(),
        (Some(ExecutionState::Running), phase) => match phase {
            Some(Phase::Working | Phase::RetryWait) | None => "running".green(),
            Some(Phase::Idle | Phase::AwaitingApproval) => "waiting".yellow(),
            Some(Phase::RollingBack) => "rolling back".yellow(),
            Some(Phase::Stopping) => "stopping".yellow(),
            Some(Phase::Finished) => "finishing".green(),
        },
        (Some(state @ ExecutionState::Ended(RunState::Completed)), _) => state.to_string().green(),
        (Some(state), _) => state.to_string().yellow(),
    };
    let mode = if app.role == Role::Watcher { "READ-ONLY  " } else { "" };
    let address = format!("  http://localhost:{} ", app.port);
    let right = Line::from(vec![" ".into(), mode.yellow(), phase.bold(), address.dim()]);
    let [left, rest] = Layout::horizontal([Fill(1), Length(right.width() as u16)]).areas(area);
    let name = Line::from(vec![" Hankweave  ".cyan().bold(), app.title().bold()]);
    frame.render_widget(name, left);
    frame.render_widget(right, rest);
}

/// A line for the run, the running loop if it has a budget, and the running codon.
fn meters(app: &App, width: usize) -> Vec<Line<'static>> {
    let Some(view) = &app.view else { return Vec::new() };
    let has_limit = |it: &Consumption| it.max_dollars.is_some() || it.max_seconds.is_some();
    let rows = plan_rows(app);
    let running = || rows.iter().map(|it| it.0).filter(|row| row.state == CodonState::Running);
    let repeated = running().rfind(|row| !row.codons.is_empty() && has_limit(&row.usage));
    let codon = running().find(|row| row.codons.is_empty());
    let run = Consumption {
        dollars: view.cost,
        seconds: view.seconds,
        max_dollars: view.max_dollars,
        max_seconds: view.max_seconds,
    };

    let half = width.saturating_sub(7) / 2;
    let line = |label: &str, usage: Consumption| {
        let mut spans = vec![fit(&format!(" {label}"), 8).dim()];
        spans.extend(meter(live_seconds(app, &usage), usage.max_seconds, elapsed, half));
        if app.show_costs {
            spans.extend(meter(usage.dollars, usage.max_dollars, dollars, half));
        }
        Line::from(spans)
    };
    let mut lines = vec![line("Run", run)];
    lines.extend(repeated.map(|item| line("Loop", item.usage)));
    // The row stays when no codon runs, so that the panes do not jump between codons.
    lines.push(codon.map(|codon| line("Codon", codon.usage)).unwrap_or_default());
    lines
}

/// A figure, with a bar if it has a limit. It takes `width` columns.
fn meter(
    used: f64,
    limit: Option<f64>,
    show: fn(f64) -> String,
    width: usize,
) -> Vec<Span<'static>> {
    const FIGURES: usize = 19;
    let Some(limit) = limit else { return vec![fit(&show(used), width).into()] };
    let cells = width.saturating_sub(FIGURES + 2);
    let share = if limit > 0.0 { (used / limit).clamp(0.0, 1.0) } else { 1.0 };
    let filled = (share * cells as f64).round() as usize;
    let colour = match share {
        0.9.. => Color::Red,
        0.75.. => Color::Yellow,
        _ => Color::Green,
    };
    vec![
        fit(&format!("{} of {}", show(used), show(limit)), FIGURES).into(),
        "━".repeat(filled).fg(colour),
        format!("{}  ", "─".repeat(cells - filled)).dim(),
    ]
}

/// The seconds of something that is still running.
fn live_seconds(app: &App, usage: &Consumption) -> f64 {
    let is_running = app.view.as_ref().is_some_and(|view| view.state == ExecutionState::Running);
    usage.seconds + if is_running { app.view_received.elapsed().as_secs_f64() } else { 0.0 }
}

/// Each row with its indent.
fn plan_rows(app: &App) -> Vec<(&PlanRow, usize)> {
    fn add<'a>(items: &'a [PlanRow], indent: usize, rows: &mut Vec<(&'a PlanRow, usize)>) {
        for item in items {
            rows.push((item, indent));
            add(&item.codons, indent + 2, rows);
        }
    }
    let mut rows = Vec::new();
    add(&app.plan, 0, &mut rows);
    rows
}

fn draw_plan(frame: &mut Frame, area: Rect, app: &App) {
    let Some(view) = &app.view else { return };
    let done = format!("{} of {} completed", view.completed_codons, view.known_codons);
    let block = pane("Plan").title(note(&done));
    let inside = block.inner(area);
    let (width, height) = (usize::from(inside.width), usize::from(inside.height));
    let rows = plan_rows(app);
    let current =
        app.current().and_then(|it| rows.iter().position(|(row, _)| *row.id == *it.codon_id));
    let first =
        current.unwrap_or(0).saturating_sub(height / 2).min(rows.len().saturating_sub(height));
    let shown = rows.iter().skip(first).take(height);
    let lines: Vec<_> = shown.map(|(row, indent)| plan_line(app, row, *indent, width)).collect();
    frame.render_widget(Paragraph::new(lines).block(block), area);
}

fn plan_line(app: &App, row: &PlanRow, indent: usize, width: usize) -> Line<'static> {
    let is_loop = !row.codons.is_empty();
    let mark = match row.state {
        CodonState::Pending => "○".dim(),
        CodonState::OutOfDate => "○".yellow(),
        CodonState::Running if is_loop => "↻".cyan(),
        CodonState::Running => "▶".cyan(),
        CodonState::Completed => "✓".green(),
        CodonState::StoppedByBudget | CodonState::NotRun => "–".yellow(),
        CodonState::Skipped => "»".yellow(),
        CodonState::PassedOver => "»".dim(),
        CodonState::Interrupted => "‖".yellow(),
        CodonState::Failed | CodonState::Undelivered => "✗".red(),
        CodonState::Ignored => "✗".yellow(),
    };
    let tag = match (row.state, row.iteration, row.max_iterations) {
        (CodonState::PassedOver, ..) => format!(" {}", row.state.label()),
        (CodonState::Running, ..) if let Some(it) = app.branches_of(&row.id) => {
            format!(" {}/{}", it.completed, it.count)
        }
        (_, Some(at), Some(most)) => format!(" {}/{most}", at + 1),
        (_, Some(at), None) => format!(" round {}", at + 1),
        (_, None, Some(most)) => format!(" ×{most}"),
        (CodonState::Pending | CodonState::Running | CodonState::Completed, ..) => String::new(),
        (state, ..) => format!(" {}", state.label()),
    };
    let is_running = row.state == CodonState::Running;
    let seconds = if is_running { live_seconds(app, &row.usage) } else { row.usage.seconds };
    // A running codon's `usage` is what counts against its limits, without its failed tries.
    let cost = app.codon(&row.id).map_or(row.usage.dollars, |codon| codon.cost);
    let has_room_for_time = width >= indent + tag.len() + SHORTEST_NAME + 18;
    let figures = [
        (has_room_for_time || !app.show_costs).then(|| elapsed(seconds)),
        app.show_costs.then(|| dollars(cost)),
    ];
    let figures = figures.into_iter().flatten().filter(|_| row.state.has_worked());
    let figures: String = figures.map(|figure| format!(" {figure:>7}")).collect();
    let name_width = width.saturating_sub(indent + 2 + figures.len());
    let name = fit(&one_line(&row.name), name_width.saturating_sub(tag.chars().count()));
    let style = match row.state {
        CodonState::Running if !is_loop => Style::new().bold(),
        CodonState::Pending => Style::new().dim(),
        _ => Style::new(),
    };
    let padding = name.len() - name.trim_end().len();
    Line::from(vec![
        " ".repeat(indent).into(),
        mark.clone(),
        Span::styled(format!(" {}", name.trim_end()), style),
        Span::styled(tag, mark.style),
        format!("{:padding$}{figures}", "").dim(),
    ])
}

fn draw_feed(frame: &mut Frame, area: Rect, app: &mut App) {
    let mut block =
        pane(&app.branch.as_ref().map_or("Activity".into(), |it| format!("Branch {}", it.name())));
    if !app.shown_feed().is_following() {
        block = block.title_bottom(note("scrolled back · End follows").yellow());
    }
    let inside = block.inner(area);
    let lines = app.shown_feed().visible(inside.width.into(), inside.height.into());
    frame.render_widget(Paragraph::new(lines).block(block), area);
}

fn pane(title: &str) -> Block<'static> {
    Block::bordered()
        .border_type(BorderType::Rounded)
        .border_style(Style::new().dim())
        .title(format!(" {title} ").bold().not_dim())
        .padding(Padding::horizontal(1))
}

fn note(text: &str) -> Line<'static> {
    Line::from(format!(" {text} ")).right_aligned()
}

fn status_line(app: &App) -> Line<'static> {
    let now = Time::now();
    let busy = |text: &str| {
        let turn = SPINNER[(now.millis() / 250) as usize % SPINNER.len()];
        Line::from(vec![format!(" {turn} ").cyan(), text.to_owned().into()])
    };
    let failed = app.current().filter(|codon| codon.state == CodonState::Failed);
    let wait = app.live().and_then(|live| live.wait_seconds);
    let wait = wait.map(|left| format!(", {} left", elapsed(left.ceil()))).unwrap_or_default();
    match (&app.refusal, app.phase(), &app.activity) {
        (Some(refusal), ..) => format!(" {refusal}").yellow().into(),
        _ if let Some(view) =
            app.view.as_ref().filter(|it| it.state != ExecutionState::Running) =>
        {
            format!(" {}", one_line(view.reason.as_deref().unwrap_or_default())).into()
        }
        (_, Some(Phase::Idle), _) => {
            let advice = match (app.role, failed, app.target(&Command::Next)) {
                (Role::Watcher, ..) => ".",
                (_, Some(_), Some(_)) => {
                    ": a runs the failed codon again, r rolls back, n moves on."
                }
                (_, Some(_), None) => ": a runs the failed codon again, r rolls back.",
                (_, None, Some(_)) => ": n starts the next codon.",
                (_, None, None) => ": no codon is left, and q ends the run.",
            };
            format!(" Waiting for input{advice}").yellow().bold().into()
        }
        (_, Some(Phase::AwaitingApproval), _) => busy("Waiting for approval"),
        (_, Some(Phase::RetryWait), _) => busy(&format!("Waiting to retry{wait}")),
        (_, Some(Phase::RollingBack), _) => busy("Rolling back"),
        (_, Some(Phase::Stopping), _) => busy("Stopping, and saving the work so far"),
        _ if let Some(step) = app.current().filter(|it| it.state == CodonState::Running)
            && let Some(branches) = app.branches_of(&step.codon_id) =>
        {
            busy(&format!("Branches: {branches}. b lists them"))
        }
        (_, Some(Phase::Finished), _) | (_, _, None) => Line::default(),
        (_, _, Some((activity, _))) if !wait.is_empty() => busy(&format!("{activity}{wait}")),
        (_, _, Some((activity, since))) => {
            busy(&format!("{activity}… {}", elapsed(now.since(*since).as_secs_f64())))
        }
    }
}

fn key_line(app: &App) -> Line<'static> {
    let acts = |command| app.target(&command).is_some();
    let steering = [
        ("n", "next", acts(Command::Next)),
        ("a", "again", acts(Command::Redo)),
        ("r", "roll back", app.phase() == Some(Phase::Idle)),
        ("m", "say", app.branch.is_some() || app.live().is_some_and(|it| it.targets.say.is_some())),
        ("s", "skip", acts(Command::Skip)),
        ("f", "stop codon", acts(Command::ForceStop { reason: None })),
    ];
    let is_owner = app.role == Role::Owner;
    let offered = steering.into_iter().filter(|it| is_owner && it.2).map(|it| (it.0, it.1));
    let quit = ("q", if is_owner { "quit" } else { "leave" });
    let back = app.branch.as_ref().map(|_| ("Esc", "back"));
    let keys = back.into_iter().chain(offered).chain([
        quit,
        ("d", "details"),
        ("o", "output"),
        ("?", "keys"),
    ]);
    keys.flat_map(|(key, what)| [format!(" {key}").bold(), format!(" {what} ").dim()]).collect()
}
