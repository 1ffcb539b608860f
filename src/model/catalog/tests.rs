use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use super::declarations::DeclarationFault;
use super::table::Table;
use super::*;
use crate::protocol::Tokens;
use crate::support::process::Environment;

fn environment(variables: &[(&str, &str)]) -> Environment {
    variables.iter().copied().collect()
}

fn declared(variables: &[(&str, &str)], file: Value) -> (Catalog, Vec<DeclarationFault>) {
    let part = |key: &str, empty| file.get(key).cloned().unwrap_or(empty);
    let providers = serde_json::from_value(part("providers", json!({}))).unwrap();
    let models: Vec<_> = serde_json::from_value(part("models", json!([]))).unwrap();
    Catalog::new(&environment(variables), file["anthropicBaseUrl"].as_str(), &providers, &models)
}

fn catalog(variables: &[(&str, &str)]) -> Catalog {
    declared(variables, json!({})).0
}

fn model(variables: &[(&str, &str)], written: &str) -> Model {
    catalog(variables).resolve(written).unwrap().model
}

fn home_with(files: &[(&str, &str)]) -> tempfile::TempDir {
    let home = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = home.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    home
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

#[test]
fn every_bundled_model_is_found_and_sound() {
    let table = Table::BUNDLED;
    let lines = include_str!("models.tsv").lines().count();
    assert_eq!(table.starting_with("").count(), lines);
    for row in table.starting_with("") {
        let record =
            table.get(&row.key.to_uppercase()).and_then(|row| row.record()).expect(row.key);
        assert!(record.cost.is_none_or(|cost| cost.is_valid()), "{}", row.key);
        assert!(providers::known(row.key.split('/').next().unwrap()).is_some(), "{}", row.key);
    }
    assert!(table.get("anthropic/claude").is_none() && table.get("zzz").is_none());
}

#[test]
fn old_and_new_spellings_resolve_without_warnings() {
    let catalog = catalog(&[]);
    for (written, id, wants_builtin, effort) in [
        ("haiku", "anthropic/claude-haiku-4-5", false, None),
        (" Sonnet ", "anthropic/claude-sonnet-5", false, None),
        ("anthropic/opus", "anthropic/claude-opus-5", false, None),
        ("claude-opus", "anthropic/claude-opus-5", false, None),
        ("fable", "anthropic/claude-fable-5-1", false, None),
        ("gemini-flash", "google/gemini-3.8-flash", false, None),
        ("gemini-pro", "google/gemini-3.1-pro-preview", false, None),
        ("gpt-5.6", "openai/gpt-5.6-sol", false, None),
        ("gpt-5.6-xhigh", "openai/gpt-5.6-sol", false, Some(Effort::ExtraHigh)),
        ("pi/openai/gpt-5.6-terra-high", "openai/gpt-5.6-terra", true, Some(Effort::High)),
        ("Anthropic/Claude-Haiku-4-5", "anthropic/claude-haiku-4-5", false, None),
        ("pi/haiku", "anthropic/claude-haiku-4-5", true, None),
        ("pi/google/gemini-2.5-flash", "google/gemini-2.5-flash", true, None),
        ("glm-5.2", "zai/glm-5.2", false, None),
        ("pi/zhipuai/glm-5.2", "zai/glm-5.2", true, None),
        ("kimi-k3", "openrouter/moonshotai/kimi-k3", false, None),
        ("moonshot/kimi-k3", "moonshotai/kimi-k3", false, None),
        ("openrouter/moonshotai/kimi-k3", "openrouter/moonshotai/kimi-k3", false, None),
        ("opencode/anthropic/claude-haiku-4-5", "anthropic/claude-haiku-4-5", true, None),
        ("opencode/claude-haiku-4-5", "opencode/claude-haiku-4-5", false, None),
    ] {
        let Resolved { model, warnings, .. } = catalog.resolve(written).unwrap();
        assert_eq!(
            (&*model.full_id(), model.wants_builtin, model.effort),
            (id, wants_builtin, effort)
        );
        assert_eq!(warnings, [""; 0], "{written}");
    }
}

#[test]
fn the_keys_at_hand_settle_names_that_changed_their_meaning() {
    let (router, moonshot) = (("OPENROUTER_API_KEY", "k"), ("MOONSHOT_API_KEY", "k"));
    assert_eq!(model(&[router], "moonshotai/kimi-k3").provider.id, "openrouter");
    assert_eq!(model(&[router, moonshot], "moonshotai/kimi-k3").provider.id, "moonshotai");
    assert_eq!(model(&[moonshot], "kimi-k3").provider.id, "moonshotai");
    let (anthropic, zen) = (("ANTHROPIC_API_KEY", "k"), ("OPENCODE_API_KEY", "k"));
    assert_eq!(model(&[anthropic], "opencode/haiku").provider.id, "anthropic");
    let on_zen = model(&[anthropic, zen], "opencode/claude-haiku-4-5");
    assert_eq!((&*on_zen.provider.id, on_zen.provider.api), ("opencode", Api::Anthropic));
    assert!(!on_zen.runs_on_claude_code());
}

#[test]
fn a_typo_is_refused_with_suggestions_and_never_matched() {
    let catalog = catalog(&[]);
    for (written, suggestion) in [
        ("sonet", "sonnet"),
        ("pi/hiaku", "haiku"),
        ("claude-haiku-4.6", "anthropic/claude-haiku-4-5"),
        ("antropic/claude-opus-5", "anthropic/claude-opus-5"),
    ] {
        let error = catalog.resolve(written).unwrap_err();
        assert!(error.suggestions.iter().any(|name| name == suggestion), "{written}: {error}");
    }
    for written in ["", "pi/", "/", "anthropic/", "-high", "ollama/a\nb", &"é".repeat(9999)] {
        assert!(catalog.resolve(written).is_err(), "{written}");
    }
}

#[test]
fn an_unlisted_model_runs_as_written_at_its_dearest_siblings_price() {
    let resolved = catalog(&[]).resolve("anthropic/claude-haiku-9-High").unwrap();
    assert_eq!(
        (&*resolved.model.id, resolved.model.effort),
        ("claude-haiku-9", Some(Effort::High))
    );
    assert!(matches!(&resolved.model.price, Price::Estimated(rates) if rates.output == 5.0));
    assert!(resolved.warnings[0].contains("is not in the catalog"));
    assert_eq!(resolved.record()["provenance"]["priceStatus"], "unknown");
    assert_eq!(resolved.record().get("cost"), None);
    assert!(matches!(model(&[], "openai/unheard-of").price, Price::Estimated(_)));
    assert_eq!(model(&[], "pi/gemini-99").full_id(), "google/gemini-99");
}

#[test]
fn a_codex_name_asks_for_a_plan_with_or_without_pi() {
    for written in ["openai-codex/gpt-5.6-terra", "pi/openai-codex/gpt-5.6-terra"] {
        let model = catalog(&[]).resolve(written).unwrap().model;
        assert_eq!(model.full_id(), "openai/gpt-5.6-terra");
        assert!(model.wants_plan && !model.wants_builtin);
    }
}

#[test]
fn a_long_prompt_is_priced_at_its_tier_and_effort_changes_no_rate() {
    let sol = model(&[], "gpt-5.6-xhigh");
    let reply = |cache_read_tokens| Tokens {
        input_tokens: 2_000,
        output_tokens: 1_000,
        cache_read_tokens,
        ..Tokens::default()
    };
    assert!((sol.cost(reply(270_000)) - (0.01 + 0.03 + 0.135)).abs() < 1e-9);
    assert!((sol.cost(reply(280_000)) - (0.02 + 0.045 + 0.28)).abs() < 1e-9);
}

#[test]
fn the_stored_record_has_the_shape_that_clients_read() {
    let record = catalog(&[]).resolve("pi/haiku").unwrap().record();
    assert_eq!(record["providerId"], "anthropic");
    assert_eq!(record["modelId"], "claude-haiku-4-5");
    assert_eq!(record["name"], "Claude Haiku 4.5 (latest)");
    assert_eq!(record["cost"]["cache_write"], 1.25);
    assert_eq!(record["limit"], json!({"context": 200000, "output": 64000}));
    assert_eq!((&record["tool_call"], &record["harnessOverride"]), (&json!(true), &json!("pi")));
    assert_eq!(record["release_date"], "2025-10-15");
}

#[test]
fn declarations_correct_and_add_models_and_the_later_wins() {
    let (catalog, faults) = declared(
        &[],
        json!({"models": [
            {"id": "anthropic/claude-haiku-4-5", "name": "Mine", "cost": {"input": 7, "output": 8}},
            {"id": "anthropic/claude-haiku-4-5", "cost": {"input": 2, "output": 3}},
            {"id": "openai-codex/gpt-lab-1", "basedOn": "openai/gpt-5.6-sol"},
            {"id": "ollama/qwen:7b", "cost": {"input": 1, "output": 2}, "attachment": true},
        ]}),
    );
    assert_eq!(faults, []);
    let model = |written| catalog.resolve(written).unwrap().model;
    let rates = Rates { input: 2.0, output: 3.0, cache_read: 0.1, cache_write: 1.25 };
    assert_eq!((model("haiku").price, &*model("haiku").name), (Price::Declared(rates), "Mine"));
    assert_eq!(model("gpt-lab-1-high").context_limit, 1_050_000);
    assert!(model("qwen:7b").attachment);
    assert_eq!(model("ollama/qwen:7b").price.rates().unwrap().cache_read, 1.0);
}

#[test]
fn each_bad_declaration_is_reported_with_its_place() {
    let (_, faults) = declared(
        &[],
        json!({
            "providers": {
                "a": {"api": "gemini"},
                "b": {"api": "gemini", "baseUrl": "localhost:1"},
                "openai": {"apiKeyEnv": "sk-made-up"},
                "xai": {"headers": {"x": "a\r\nb"}},
            },
            "models": [
                {"id": "haiku"},
                {"id": "anthropic/claude-haiku-4-5"},
                {"id": "acme/one", "limit": {"context": 1, "output": 1}},
                {"id": "openai/new"},
                {"id": "openai/new", "basedOn": "openai/nonesuch"},
                {"id": "openai/gpt-5", "cost": {"input": -1, "output": 1}},
            ],
        }),
    );
    let providers = ["a", "b", "openai", "xai"].map(|id| Place::Provider(id.into()));
    let places: Vec<_> = providers.into_iter().chain([0, 2, 3, 4, 5].map(Place::Model)).collect();
    assert_eq!(faults.iter().map(|fault| fault.place.clone()).collect::<Vec<_>>(), places);
    assert!(faults.iter().all(|fault| !fault.message.contains("sk-made-up")));
}

#[test]
fn a_users_provider_needs_no_key_and_has_no_price() {
    let local = json!({"api": "openai-chat", "baseUrl": "http://127.0.0.1:9/v1/",
                       "headers": {"User-Agent": null, "X-Team": "a"}});
    let (catalog, _) = declared(&[], json!({"providers": {"Local": local}}));
    let Resolved { model, warnings, .. } = catalog.resolve("local/Org/Tiny-high").unwrap();
    assert_eq!((&*model.id, &model.price), ("Org/Tiny-high", &Price::Unknown));
    assert_eq!(model.provider.base_url, "http://127.0.0.1:9/v1");
    assert_eq!(json!(model.provider.headers), json!({"user-agent": null, "x-team": "a"}));
    assert_eq!(check_credentials(&model.provider, &Environment::default()), Ok(()));
    assert!(warnings[0].contains("counts as $0"));
}

#[test]
fn variables_and_settings_move_providers() {
    for (variable, value, written, url) in [
        ("ANTHROPIC_BASE_URL", "http://127.0.0.1:9/", "haiku", "http://127.0.0.1:9"),
        ("OPENAI_BASE_URL", "http://127.0.0.1:9/v1", "gpt-5.6", "http://127.0.0.1:9/v1"),
        ("GOOGLE_GEMINI_BASE_URL", "http://127.0.0.1:9", "gemini-pro", "http://127.0.0.1:9"),
        ("OLLAMA_HOST", "", "ollama/a", "http://localhost:11434/v1"),
        ("OLLAMA_HOST", "127.0.0.1", "ollama/a", "http://127.0.0.1:11434/v1"),
        ("OLLAMA_HOST", "127.0.0.1:9", "ollama/a", "http://127.0.0.1:9/v1"),
        (
            "AZURE_OPENAI_BASE_URL",
            "http://127.0.0.1:9",
            "azure/gpt-5",
            "http://127.0.0.1:9/openai/v1",
        ),
        (
            "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
            "http://[::1]:9",
            "amazon-bedrock/a",
            "http://[::1]:9",
        ),
    ] {
        assert_eq!(model(&[(variable, value)], written).provider.base_url, url);
    }
    let ambient = [("ANTHROPIC_BASE_URL", "nonsense")];
    let error = catalog(&ambient).resolve("haiku").unwrap_err().to_string();
    assert!(error.contains("ANTHROPIC_BASE_URL"), "{error}");
    let (set, _) = declared(&ambient, json!({"anthropicBaseUrl": "http://127.0.0.1:8"}));
    assert_eq!(set.resolve("haiku").unwrap().model.provider.base_url, "http://127.0.0.1:8");
}

#[test]
fn bedrock_takes_its_region_from_variables_then_the_profile() {
    let config = "[default]\r\nregion=us-west-2\r\n[profile work]\r\nregion = eu-west-1\r\n";
    let home = home_with(&[(".aws/config", config)]);
    let (home, work) = (("HOME", text(home.path())), ("AWS_PROFILE", "work"));
    let written = "amazon-bedrock/us.anthropic.claude-haiku-4-5-20251001-v1:0";
    for (variables, region) in [
        (&[][..], "us-east-1"),
        (&[home], "us-west-2"),
        (&[home, work], "eu-west-1"),
        (&[home, work, ("AWS_DEFAULT_REGION", "ap-south-1")], "ap-south-1"),
    ] {
        let model = model(variables, written);
        assert_eq!(
            model.provider.base_url,
            format!("https://bedrock-runtime.{region}.amazonaws.com")
        );
        assert!(model.runs_on_claude_code() && matches!(model.price, Price::Listed(_)));
    }
    assert!(!model(&[], "amazon-bedrock/amazon.nova-pro-v1:0").runs_on_claude_code());
}

#[test]
fn credentials_are_checked_for_every_provider() {
    let check = |variables: &[(&str, &str)], written| {
        let provider = model(variables, written).provider;
        check_credentials(&provider, &environment(variables)).map_err(|error| error.to_string())
    };
    assert_eq!(check(&[], "haiku").unwrap_err(), "No authentication found (set ANTHROPIC_API_KEY)");
    assert_eq!(check(&[("ANTHROPIC_AUTH_TOKEN", "k")], "haiku"), Ok(()));
    assert!(check(&[("HW_INTERNAL_CLAUDE_LEGACY_AUTH", "1")], "haiku").is_err());
    let missing = check(&[("GOOGLE_API_KEY", "k")], "gemini-pro").unwrap_err();
    assert_eq!(missing, "Missing API key for provider 'google'. Set GEMINI_API_KEY.");
    assert!(check(&[], "deepseek/a").is_err());
    assert!(check(&[("AWS_EC2_METADATA_DISABLED", "false")], "amazon-bedrock/a").is_ok());
    assert!(check(&[("AWS_ACCESS_KEY_ID", "k")], "amazon-bedrock/a").is_err());
    assert_eq!(check(&[("AWS_BEARER_TOKEN_BEDROCK", "k")], "amazon-bedrock/a"), Ok(()));
}

#[test]
fn pis_files_add_providers_models_and_keys() {
    let models = r#"{"providers": {
        // As Pi allows.
        "lab": {"api": "openai-completions", "baseUrl": "http://127.0.0.1:9/v1", "apiKey": "made-up",
                "headers": {"X-Team": "team-${TEAM}"},
                "models": [{"id": "Big", "contextWindow": 4096.0, "cost": {"input": 1, "output": 2}},
                           {"id": "half", "cost": {"input": null, "output": 2}}]},
        "env": {"api": "anthropic-messages", "baseUrl": "http://127.0.0.1:9", "apiKey": "$LAB_KEY"},
        "run": {"api": "openai-responses", "baseUrl": "http://127.0.0.1:9", "apiKey": "!pass show"}
    }}"#;
    let auth = r#"{"groq": {"type": "api_key", "key": "stored"}, "xai": {"type": "oauth"}}"#;
    let models = format!("\u{feff}{models}");
    let home = home_with(&[(".pi/agent/models.json", &models), (".pi/agent/auth.json", auth)]);
    let variables = [("HOME", text(home.path())), ("TEAM", "7")];

    let big = model(&variables, "pi/lab/big");
    assert_eq!((&*big.id, big.context_limit, big.provider.api), ("Big", 4096, Api::OpenaiChat));
    assert!(matches!(big.price, Price::Declared(_)));
    assert_eq!(model(&variables, "lab/half").price, Price::Unknown);
    let headers = json!({"authorization": "Bearer made-up", "x-team": "team-7"});
    assert_eq!(json!(big.provider.headers), headers);
    assert_eq!(model(&variables, "env/a").provider.key_variable.as_deref(), Some("LAB_KEY"));
    assert!(catalog(&variables).resolve("run/a").unwrap_err().message.contains("are not run"));
    let stored = model(&variables, "groq/a").provider.headers;
    assert_eq!(json!(stored), json!({"authorization": "Bearer stored"}));
    assert!(model(&[variables[0], ("GROQ_API_KEY", "k")], "groq/a").provider.headers.is_empty());
}

#[test]
fn a_broken_pi_file_is_named_but_not_quoted() {
    let home = home_with(&[("auth.json", r#"{"groq": "made-up-secret"}"#)]);
    let resolved = catalog(&[("PI_CODING_AGENT_DIR", text(home.path()))]).resolve("haiku").unwrap();
    assert!(resolved.warnings[0].contains("auth.json") && !resolved.warnings[0].contains("secret"));
}

/// The URL of a server on loopback that always gives `body`, and its count of requests.
async fn serve(body: String) -> (String, Arc<AtomicUsize>) {
    let requests = Arc::new(AtomicUsize::new(0));
    let counted = requests.clone();
    let app = axum::Router::new().fallback(async move || {
        counted.fetch_add(1, Ordering::SeqCst);
        body
    });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/api.json", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());
    (url, requests)
}

#[tokio::test]
async fn a_refresh_serves_later_starts_and_is_not_repeated_while_fresh() {
    let record = |input: i32, updated| {
        json!({"name": "N", "limit": {"context": 9, "output": 9}, "last_updated": updated,
               "cost": {"input": input, "output": 1}})
    };
    let body = json!({
        "anthropic": {"models": {
            "claude-haiku-4-5": record(3, "2099-01-01"),
            "claude-opus-5": record(3, "2001-01-01"),
            "claude-sonnet-5": record(-1, "2099-01-01"),
            "odd": {"name": 7},
        }},
        "togetherai": {"models": {"Lab/New": record(4, "2099-01-01")}},
        "google": [],
    });
    let (url, requests) = serve(body.to_string()).await;
    let home = home_with(&[]);
    let variables = [("HOME", text(home.path())), ("HANKWEAVE_MODEL_CATALOG_URL", &url)];
    refresh(environment(&variables)).await;
    refresh(environment(&variables)).await;
    assert_eq!(requests.load(Ordering::SeqCst), 1);
    for (written, input) in
        [("haiku", 3.0), ("opus", 5.0), ("sonnet", 2.0), ("together/lab/new", 4.0)]
    {
        assert_eq!(model(&variables, written).price.rates().unwrap().input, input, "{written}");
    }
}

#[tokio::test]
async fn a_bad_reply_or_a_damaged_copy_leaves_the_bundled_prices() {
    let damaged = "é\n\nanthropic/claude-haiku-4-5\t{\"name\":";
    for body in ["<html>", "{}"] {
        let (url, requests) = serve(body.into()).await;
        let cache = home_with(&[("models-v1.tsv", damaged)]);
        let file = cache.path().join("models-v1.tsv");
        fs::File::open(&file).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        let variables = [
            ("HANKWEAVE_MODEL_CATALOG_DIR", text(cache.path())),
            ("HANKWEAVE_MODEL_CATALOG_URL", &url),
        ];
        refresh(environment(&variables)).await;
        assert_eq!(requests.load(Ordering::SeqCst), 1);
        assert_eq!(fs::read_to_string(file).unwrap(), damaged);
        assert_eq!(model(&variables, "haiku").price.rates().unwrap().input, 1.0);
    }
}

fn input_price_at(model: &Model, moment: &str) -> f64 {
    let tokens = Tokens { input_tokens: 1000, ..Tokens::default() };
    (model.cost_at(moment.parse().unwrap(), tokens) * 1e6).round() / 1e3
}

#[test]
fn a_price_changes_on_its_date_and_in_peak_hours() {
    let flash = Table::BUNDLED.get("google/gemini-3.8-flash").unwrap().record().unwrap().cost;
    let current_at = |moment: &str| flash.clone().unwrap().current_at(moment.parse().unwrap());
    assert_eq!(
        (current_at("2026-12-31T23:59Z").input, current_at("2027-01-01T00:00Z").input),
        (0.75, 1.5)
    );
    // A run that is under way at midnight.
    assert_eq!(input_price_at(&model(&[], "gemini-flash"), "2027-01-01T00:00Z"), 1.5);

    let deepseek = model(&[], "deepseek/deepseek-flash");
    let (thursday, saturday) = ("2026-12-31", "2027-01-02");
    for (day, time, price) in [
        (thursday, "00:59", 0.15),
        (thursday, "01:00", 0.3),
        (thursday, "04:00", 0.15),
        (thursday, "09:59", 0.3),
        (saturday, "09:59", 0.15),
    ] {
        assert_eq!(input_price_at(&deepseek, &format!("{day}T{time}Z")), price, "{day} {time}");
    }
}

#[test]
fn the_newest_models_are_listed_and_vertex_is_dearer_in_a_region() {
    let project = ("GOOGLE_CLOUD_PROJECT", "p");
    for (variables, name, price) in [
        (&[][..], "claude-opus-5-6", 4.0),
        (&[], "claude-sonnet-5-6", 2.0),
        (&[project], "vertex/haiku", 1.0),
        (&[project, ("GOOGLE_CLOUD_LOCATION", "us-east5")], "vertex/haiku", 1.1),
    ] {
        let listed = model(variables, name).price;
        assert!(matches!(&listed, Price::Listed(rates) if rates.input == price), "{listed:?}");
    }
    for (location, host) in
        [("global", "aiplatform"), ("eu", "aiplatform.eu.rep"), ("us-east5", "us-east5-aiplatform")]
    {
        assert_eq!(
            model(&[project, ("CLOUD_ML_REGION", location)], "vertex/haiku").provider.base_url,
            format!("https://{host}.googleapis.com/v1/projects/p/locations/{location}")
        );
    }
}

#[test]
fn a_refreshed_copy_undoes_a_correction_only_with_a_new_price() {
    for (listed, counted) in [(None, 0.33), (Some(0.15), 0.33), (Some(0.5), 0.5)] {
        let record = json!({"name": "N", "limit": {"context": 9, "output": 9},
            "last_updated": "2099-01-01", "cost": listed.map(|it| json!({"input": it, "output": 0.6}))});
        let cache =
            home_with(&[("models-v1.tsv", &format!("groq/openai/gpt-oss-120b\t{record}\n"))]);
        let variables = [("HANKWEAVE_MODEL_CATALOG_DIR", text(cache.path()))];
        let price = model(&variables, "groq/openai/gpt-oss-120b").price;
        assert_eq!(price.rates().unwrap().input, counted);
    }
}
