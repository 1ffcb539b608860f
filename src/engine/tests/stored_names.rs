//! The names under which facts are stored must not follow a renaming in the code.

use serde_json::json;

use crate::engine::Fact;

#[test]
fn facts_keep_their_stored_names() {
    let service = json!({"codon": "a", "step": 0, "commandHash": "h", "jobs": 1});
    let stored = [
        json!({"workspace": {"imaged": ["abc", {"at": {"prepared": 0}, "rig": "r", "rests": true}]}}),
        json!({"workspace": {"holds": "hiddenFiles"}}),
        json!({"workspace": {"owed": "abc"}}),
        json!({"workspace": "repaid"}),
        json!({"workspace": "lost"}),
        json!({"workspace": {"rewound": [service]}}),
        json!({"workspace": {"serviceStarted": service}}),
        json!({"workspace": {"serviceListens": service}}),
        json!({"workspace": {"serviceEnded": service}}),
        json!({"attempt": {"attempt": 0, "step": {"settled": {"endedLoop": true}}}}),
    ];
    for line in stored {
        let fact: Fact = serde_json::from_value(line.clone()).unwrap();
        assert_eq!(json!(fact), line);
    }
}
