//! Notices and questions to the user while an execution is opened.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    Yes,
    No,
    /// No user is present, so the question was not asked.
    Unattended,
}

/// How the choice of an execution reaches the user.
pub trait Dialog {
    fn notice(&mut self, text: &str);
    fn warn(&mut self, text: &str);
    fn ask(&mut self, question: &str) -> Answer;

    /// False where every question would be [`Answer::Unattended`].
    fn is_attended(&self) -> bool {
        true
    }
}
