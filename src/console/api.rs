//! The JSON that the page reads, and the changes that it asks for.

use std::collections::{BTreeMap, VecDeque};
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use siding_patterns::store::request::Action;
use siding_patterns::store::text;
use uuid::Uuid;

use crate::error::{Error, Result, refused};
use crate::operate::json::Decoded::AsText;
use crate::operate::{
    Cause, Change, Choice, LetterId, LetterSource, Operator, Parked, Status, json as objects, who,
};
use crate::process::blocking;

const PAGE: usize = 50;
/// This many of the latest plans can still be confirmed.
const PLANS: usize = 8;

type Connect = dyn Fn() -> Result<Operator> + Send + Sync;

type Answer = Result<Json<Value>, (StatusCode, String)>;

pub struct Api {
    connect: Box<Connect>,
    /// It is dropped when Kafka fails it, so that the next request finds new addresses and logins.
    operator: Mutex<Option<Arc<Operator>>>,
    read_only: bool,
    /// What has been counted, and waits for the operator's answer.
    plans: Mutex<VecDeque<(String, Change)>>,
    survey: Mutex<Option<Survey>>,
}

/// One reading of all of a pipeline's own topics.
struct Survey {
    status: Status,
    parked: Parked,
    causes: Vec<Cause>,
    /// A large pipeline is read less often, so that the console is no burden to the broker.
    fresh_until: Instant,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Asked {
    id: String,
    from: usize,
    key: Option<String>,
    code: Option<String>,
    /// The last dead letter already shown of each partition.
    after: String,
}

#[derive(Deserialize)]
pub struct Wanted {
    action: Action,
    choice: Choice,
    value: Option<String>,
    value_base64: Option<String>,
}

#[derive(Deserialize)]
pub struct Confirmed {
    plan: String,
}

pub async fn view(
    State(api): State<Arc<Api>>,
    Path(view): Path<String>,
    Query(asked): Query<Asked>,
) -> Answer {
    answer(api, move |api| match view.as_str() {
        "status" => api.surveyed(true, |survey| {
            let causes = &survey.causes[..survey.causes.len().min(200)];
            Ok(json!({ "status": survey.status, "causes": causes, "read_only": api.read_only }))
        }),
        "keys" => api.surveyed(false, |survey| keys(&survey.parked, &asked)),
        "queue" => api.queue(&asked),
        "letters" => api.letters(&asked),
        "letter" => api.letter(&asked.id),
        "audit" => Ok(api
            .operator()?
            .audit_log()?
            .runs()
            .iter()
            .rev()
            .take(200)
            .map(objects::audit)
            .collect()),
        _ => Err(refused!("there is no such view")),
    })
    .await
}

/// Fixes the events of a change, and counts them. Nothing is changed yet.
pub async fn plan(State(api): State<Arc<Api>>, Json(wanted): Json<Wanted>) -> Answer {
    if api.read_only {
        return Err((StatusCode::FORBIDDEN, "This console is read-only.".into()));
    }
    answer(api, move |api| {
        let mended =
            text::join(wanted.value, wanted.value_base64).map_err(|fault| refused!("{fault}"))?;
        let change = api.operator()?.plan(wanted.action, wanted.choice, mended)?;
        let id = Uuid::new_v4().to_string();
        let counted = json!({ "plan": id, "count": change.count });

        let mut plans = lock(&api.plans);
        plans.push_front((id, change));
        plans.truncate(PLANS);
        Ok(counted)
    })
    .await
}

/// Makes a change that was planned, once.
pub async fn confirm(State(api): State<Arc<Api>>, Json(confirmed): Json<Confirmed>) -> Answer {
    answer(api, move |api| {
        let planned = {
            let mut plans = lock(&api.plans);
            plans
                .iter()
                .position(|(id, _)| *id == confirmed.plan)
                .and_then(|index| plans.remove(index))
        };
        let (_, change) = planned
            .ok_or_else(|| refused!("That has been done already, or was counted too long ago."))?;
        // The lock also keeps two changes from fencing each other.
        let mut survey = lock(&api.survey);
        *survey = None;
        Ok(json!({ "count": change.make(&*api.operator()?, &format!("{} (console)", who()))? }))
    })
    .await
}

async fn answer(
    api: Arc<Api>,
    work: impl FnOnce(&Api) -> Result<Value> + Send + 'static,
) -> Answer {
    let worker = api.clone();
    blocking(move || work(&worker))
        .await
        .map(Json)
        .map_err(|error| match error {
            Error::Refused(message) => (StatusCode::CONFLICT, message),
            other => {
                // Dropping a client can hang when its broker is gone.
                std::thread::spawn(move || {
                    let old = lock(&api.operator).take();
                    drop(old);
                });
                (StatusCode::BAD_GATEWAY, other.to_string())
            }
        })
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Api {
    /// This blocks while it connects.
    pub fn new(connect: Box<Connect>, read_only: bool) -> Result<Self> {
        let operator = Mutex::new(Some(Arc::new(connect()?)));
        Ok(Self {
            connect,
            operator,
            read_only,
            plans: Mutex::default(),
            survey: Mutex::new(None),
        })
    }

    fn operator(&self) -> Result<Arc<Operator>> {
        let mut kept = lock(&self.operator);
        let operator = match kept.take().filter(|operator| !operator.is_outdated()) {
            Some(operator) => operator,
            None => Arc::new((self.connect)()?),
        };
        Ok(kept.insert(operator).clone())
    }

    /// Only the status renews an old survey, so that paging stays quick.
    fn surveyed<T>(&self, renews: bool, look: impl FnOnce(&Survey) -> Result<T>) -> Result<T> {
        let mut kept = lock(&self.survey);
        let survey = match kept
            .take()
            .filter(|survey| !renews || Instant::now() < survey.fresh_until)
        {
            Some(survey) => survey,
            None => {
                let (began, (status, parked, causes)) =
                    (Instant::now(), self.operator()?.status()?);
                Survey {
                    status,
                    parked,
                    causes,
                    fresh_until: Instant::now() + (began.elapsed() * 4).max(Duration::from_secs(1)),
                }
            }
        };
        look(kept.insert(survey))
    }

    /// A parked event, whole, and a page of its queue.
    fn queue(&self, asked: &Asked) -> Result<Value> {
        let (event, mut page) = self.surveyed(false, |Survey { parked, .. }| {
            let (queue, index) = parked.find(&asked.id)?.ok_or_else(|| refused!("This event is no longer parked."))?;
            let rows = queue.clone().skip(asked.from).take(PAGE).map(|index| Ok(AsText.parked(&parked.event(index)?, None)));
            Ok((parked.event(index)?, json!({ "rows": rows.collect::<Result<Vec<_>>>()?, "total": queue.len(), "place": index - queue.start })))
        })?;
        let (event, record) = self.operator()?.whole(event)?;
        page["event"] = AsText.parked(&event, record.as_ref());
        Ok(page)
    }

    fn letters(&self, asked: &Asked) -> Result<Value> {
        let mut last: BTreeMap<_, _> = asked
            .after
            .split(',')
            .filter_map(|id| id.parse().ok())
            .map(|LetterId(partition, offset)| (partition, offset))
            .collect();
        let operator = self.operator()?;
        let (mut letters, mut rows, mut has_more) =
            (operator.letters(&operator.audit_log()?)?, Vec::new(), false);
        for (partition, range) in &mut letters.scan.ranges {
            range.start = range.start.max(
                last.get(partition)
                    .map_or(0, |offset| offset.saturating_add(1)),
            );
        }
        letters.each(&asked.choice(), |id, dead| {
            has_more = rows.len() == PAGE;
            if has_more {
                return Ok(ControlFlow::Break(()));
            }
            last.insert(id.0, id.1);
            rows.push(AsText.dead_letter(&dead));
            Ok(ControlFlow::Continue(()))
        })?;
        let after: Vec<_> = last
            .into_iter()
            .map(|(partition, offset)| LetterId(partition, offset).to_string())
            .collect();
        Ok(json!({ "rows": rows, "next": has_more.then(|| after.join(",")) }))
    }

    fn letter(&self, id: &str) -> Result<Value> {
        let operator = self.operator()?;
        let (dead, is_closed) = operator.letters(&operator.audit_log()?)?.show(id)?;
        Ok(AsText.whole(&dead, is_closed))
    }
}

impl Asked {
    fn choice(&self) -> Choice {
        Choice::of(self.key.clone(), self.code.clone())
    }
}

/// A page of the first events of the queues, with each queue's length.
fn keys(parked: &Parked, asked: &Asked) -> Result<Value> {
    let (choice, mut rows, mut total) = (asked.choice(), Vec::new(), 0);
    let is_all = choice.is_empty();
    for queue in parked.queues() {
        let is_shown = total >= asked.from && rows.len() < PAGE;
        if is_all || choice.takes_parked(&parked.event(queue.start)?) {
            total += 1;
            if is_shown {
                let mut row = AsText.parked(&parked.event(queue.start)?, None);
                row["queue"] = queue.len().into();
                rows.push(row);
            }
        }
    }
    Ok(json!({ "rows": rows, "total": total }))
}
