//! Stands in for `aws.rs` in a build without the AWS credential chain.

use crate::model::catalog::Provider;
use crate::protocol::{Fault, FaultKind};
use crate::support::process::Environment;

pub enum Signer {}

impl Signer {
    pub fn new(_: &Provider, _: &Environment) -> Result<Self, Fault> {
        let text = "This build has no AWS credential chain (the cargo feature `aws`). \
                    Set AWS_BEARER_TOKEN_BEDROCK.";
        Err(Fault::new(FaultKind::BedrockAccess, text))
    }

    pub async fn sign(&self, _: &mut reqwest::Request) -> Result<(), Fault> {
        match *self {}
    }
}
