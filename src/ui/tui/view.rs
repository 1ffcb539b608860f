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
use crate::protocol::{CodonState, Consumption, Phase, PlanRow, RunState, Time};
use crate::support::printable::one_line;
use crate::support::text::{dollars, elapsed};

/// From this width on, the plan is beside the activity and not above it.
const WIDE: u16 = 110;
const PLAN_WIDTH: u16 = 44;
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
    let phase = match app.phase() {
        Some(Phase::Working | Phase::RetryWait) => "running".green(),
        Some(Phase::Idle | Phase::AwaitingApproval) => "waiting".yellow(),
        Some(Phase::RollingBack) => "rolling back".yellow(),
        Some(Phase::Stopping) => "stopping".yellow(),
        Some(Phase::Finished) => match app.status.as_ref().and_then(|it| it.outcome.as_ref()) {
            Some(outcome) if outcome.state != RunState::Completed => {
                outcome.state.to_string().yellow()
            }
            _ => "completed".green(),
        },
        None => "connected".dim(),
    };
    let mode = if app.role == Role::Watcher { "READ-ONLY  " } else { "" };
    let address = format!("  http://localhost:{} ", app.port);
    let right = Line::from(vec![" ".into(), mode.yellow(), phase.bold(), address.dim()]);
    let [left, rest] = Layout::horizontal([Fill(1), Length(right.width() as u16)]).areas(area);
    let name = Line::from(vec![" Hankweave  ".cyan().bold(), app.title.as_str().bold()]);
    frame.render_widget(name, left);
    frame.render_widget(right, rest);
}

/// A line for the run, the running loop if it has a budget, and the running codon.
fn meters(app: &App, width: usize) -> Vec<Line<'static>> {
    let Some(status) = &app.status else { return Vec::new() };
    let has_limit = |it: &Consumption| it.max_dollars.is_some() || it.max_seconds.is_some();
    let running = |row: &&PlanRow| row.state == CodonState::Running;
    let repeated = status.items.iter().filter(running).find(|item| !item.codons.is_empty());
    let repeated = repeated.filter(|item| has_limit(&item.usage));
    let codon = app.codons().find(running);

    let half = width.saturating_sub(7) / 2;
    let line = |label: &str, usage: Consumption| {
        let mut spans = vec![fit(&format!(" {label}"), 8).dim()];
        spans.extend(meter(live_seconds(app, &usage), usage.max_seconds, elapsed, half));
        if app.show_costs {
            spans.extend(meter(usage.dollars, usage.max_dollars, dollars, half));
        }
        Line::from(spans)
    };
    let mut lines = vec![line("Run", status.usage)];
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
    usage.seconds + app.status_received.elapsed().as_secs_f64()
}

/// Each row with its indent.
fn plan_rows(app: &App) -> Vec<(&PlanRow, usize)> {
    let items = app.status.iter().flat_map(|status| &status.items);
    items
        .flat_map(|item| [(item, 0)].into_iter().chain(item.codons.iter().map(|it| (it, 2))))
        .collect()
}

fn draw_plan(frame: &mut Frame, area: Rect, app: &App) {
    let items = app.status.as_ref().map_or(&[][..], |status| &status.items);
    let done = items.iter().filter(|item| item.state == CodonState::Completed).count();
    let block = pane("Plan").title(note(&format!("{done} of {} done", items.len())));
    let inside = block.inner(area);
    let (width, height) = (usize::from(inside.width), usize::from(inside.height));
    let rows = plan_rows(app);
    let current = app.current().and_then(|it| rows.iter().position(|(row, _)| row.id == it.id));
    let first =
        current.unwrap_or(0).saturating_sub(height / 2).min(rows.len().saturating_sub(height));
    let shown = rows.iter().skip(first).take(height);
    let lines: Vec<_> = shown.map(|(row, indent)| plan_line(app, row, *indent, width)).collect();
    frame.render_widget(Paragraph::new(lines).block(block), area);
}

fn plan_line(app: &App, row: &PlanRow, indent: usize, width: usize) -> Line<'static> {
    let is_loop = !row.codons.is_empty();
    let (mark, word) = match row.state {
        CodonState::Pending => ("○".dim(), ""),
        CodonState::OutOfDate => ("○".yellow(), " out of date"),
        CodonState::Running if is_loop => ("↻".cyan(), ""),
        CodonState::Running => ("▶".cyan(), ""),
        CodonState::Completed => ("✓".green(), ""),
        CodonState::StoppedByBudget => ("✓".yellow(), " at its limit"),
        CodonState::NotRun => ("–".yellow(), " not run"),
        CodonState::Skipped => ("»".yellow(), " skipped"),
        CodonState::PassedOver => ("»".dim(), " passed over"),
        CodonState::Interrupted => ("‖".yellow(), " interrupted"),
        CodonState::Failed => ("✗".red(), " failed"),
        CodonState::Ignored => ("✗".yellow(), " ignored"),
    };
    let tag = match (row.iteration, row.max_iterations) {
        (Some(at), Some(most)) => format!(" {}/{most}", at + 1),
        (Some(at), None) => format!(" round {}", at + 1),
        (None, Some(most)) => format!(" ×{most}"),
        (None, None) => word.to_owned(),
    };
    let is_running = row.state == CodonState::Running;
    let seconds = if is_running { live_seconds(app, &row.usage) } else { row.usage.seconds };
    let figures = match row.state {
        CodonState::Pending | CodonState::NotRun => String::new(),
        _ if app.show_costs => {
            format!(" {:>7} {:>7}", elapsed(seconds), dollars(row.usage.dollars))
        }
        _ => format!(" {:>7}", elapsed(seconds)),
    };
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
    let mut block = pane("Activity");
    if !app.feed.is_following() {
        block = block.title_bottom(note("scrolled back · End follows").yellow());
    }
    let inside = block.inner(area);
    let lines = app.feed.visible(inside.width.into(), inside.height.into());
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
    match (&app.refusal, app.phase(), &app.activity) {
        (Some(refusal), ..) => format!(" {refusal}").yellow().into(),
        (_, Some(Phase::Idle), _) => {
            let advice = match (app.role, failed) {
                (Role::Watcher, _) => ".",
                (_, Some(_)) => ": a runs the failed codon again, r rolls back, n moves on.",
                (_, None) => ": n starts the next codon.",
            };
            format!(" Waiting for input{advice}").yellow().bold().into()
        }
        (_, Some(Phase::AwaitingApproval), _) => busy("Waiting for approval"),
        (_, Some(Phase::RetryWait), _) => busy("Waiting to retry"),
        (_, Some(Phase::RollingBack), _) => busy("Rolling back"),
        (_, Some(Phase::Stopping), _) => busy("Stopping, and saving the work so far"),
        (_, Some(Phase::Finished), _) | (_, _, None) => Line::default(),
        (_, _, Some((activity, since))) => {
            busy(&format!("{activity}… {}", elapsed(now.since(*since).as_secs_f64())))
        }
    }
}

fn key_line(app: &App) -> Line<'static> {
    let own: &[_] = match (app.role, app.phase()) {
        (Role::Watcher, _) => &[("q", "leave")],
        (_, Some(Phase::Idle)) => {
            &[("n", "next"), ("a", "again"), ("r", "roll back"), ("q", "quit")]
        }
        _ => &[("s", "skip"), ("f", "stop codon"), ("q", "quit")],
    };
    let common = [("l", "checkpoints"), ("d", "details"), ("?", "keys")];
    let keys = own.iter().chain(&common);
    keys.flat_map(|(key, what)| [format!(" {key}").bold(), format!(" {what} ").dim()]).collect()
}
