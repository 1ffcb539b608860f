//! Gemini.

use super::super::seen::{Seen, list};
use super::{Verdict, at_most, one_of, only_keys, require, schemas};

pub fn check(seen: &Seen) -> Verdict {
    let (body, config) = (&seen.body, &seen.body["generationConfig"]);
    only_keys(body, "contents systemInstruction tools toolConfig generationConfig safetySettings")?;
    only_keys(
        config,
        "maxOutputTokens temperature topP topK thinkingConfig responseMimeType responseJsonSchema",
    )?;
    at_most("the temperature", &config["temperature"], 2.0)?;
    let thinking = &config["thinkingConfig"];
    let levels = if seen.model.starts_with("gemini-2") { "" } else { "MINIMAL LOW MEDIUM HIGH" };
    one_of("the level", &thinking["thinkingLevel"], levels)?;
    at_most("the budget", &thinking["thinkingBudget"], 24_576.0)?;
    let has_both = thinking.get("thinkingLevel").and(thinking.get("thinkingBudget")).is_some();
    require(!has_both, "only one of a budget and a level can be set")?;

    // Google's own client sends schemas that these rules would refuse, so they err on the safe side.
    let is_googles = seen.header("user-agent").is_some_and(|it| it.starts_with("GeminiCLI"));
    let tools = list(&body["tools"]).iter().flat_map(|it| list(&it["functionDeclarations"]));
    for tool in tools.filter(|_| !is_googles) {
        schemas::geminis_tool(&tool["parametersJsonSchema"])?;
    }
    seen.schema.iter().try_for_each(schemas::geminis)?;

    let contents = list(&body["contents"]);
    require(
        contents.last().is_some_and(|it| it["role"] == "user"),
        "the last turn must be the user's",
    )?;
    let mut calls = 0;
    for content in contents {
        let parts = list(&content["parts"]);
        let count = |key| parts.iter().filter(|part| part.get(key).is_some()).count();
        require(!parts.is_empty(), "a turn has no parts")?;
        let results = count("functionResponse");
        let is_paired = results == calls && (calls == 0 || results == parts.len());
        require(is_paired, "a turn of calls must be followed by a turn of as many responses")?;
        calls = count("functionCall");
    }
    Ok(())
}
