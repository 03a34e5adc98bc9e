//! The ids of a pipeline's topics, which tell each from a later topic of the same name.
//!
//! All that an instance remembers is about the topics that it started on. librdkafka follows a name
//! to its new topic without a word, so the ids are compared before each commit and each take-over.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::context::Context;
use super::native::DescribingTopics;

#[derive(Clone, Debug, Default)]
pub struct TopicIds(pub BTreeMap<String, String>);

/// Why the topics can't be vouched for.
#[derive(Debug, thiserror::Error)]
pub enum Doubt {
    #[error("topic {0} was deleted and made anew")]
    Replaced(String),
    #[error("cannot Describe topic {0}: {1}")]
    NotDescribed(String, Code),
    #[error("no broker says which topics there are: {0}")]
    NoAnswer(Code),
}

/// A comparison whose request is on its way.
pub struct Comparison<'a> {
    expected: &'a TopicIds,
    /// Absent where there is no id to compare.
    request: Option<DescribingTopics<'a>>,
}

impl TopicIds {
    /// Asks `broker`, or else any, for the ids that the names have now.
    pub fn compare<'a>(
        &'a self,
        client: &'a Client<Context>,
        broker: Option<i32>,
        timeout: Duration,
    ) -> Comparison<'a> {
        let names: Vec<&str> = self.0.keys().map(String::as_str).collect();
        let request =
            (!names.is_empty()).then(|| DescribingTopics::send(client, &names, broker, timeout));
        Comparison {
            expected: self,
            request,
        }
    }
}

impl Comparison<'_> {
    /// Blocks until the answer.
    pub fn wait(self) -> Result<(), Doubt> {
        let Some(request) = self.request else {
            return Ok(());
        };
        let topics = request.wait().map_err(Doubt::NoAnswer)?;
        let mut result = Ok(());
        for ((name, id), topic) in self.expected.0.iter().zip(topics) {
            match topic {
                Ok(topic) if topic.id == *id => {}
                Ok(_) => return Err(Doubt::Replaced(name.clone())),
                Err(code) => result = Err(Doubt::NotDescribed(name.clone(), code)),
            }
        }
        result
    }
}
