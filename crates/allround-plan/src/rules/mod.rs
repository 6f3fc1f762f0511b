//! Who serves a call, and why: the user's rules, then the built-in ones, then the host.

mod bounds;
mod fields;
mod file;
mod load;
mod nccl;
mod network;
mod overrides;
mod packed;
mod parse;
mod problem;
mod target;
mod trial;

use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock, OnceLock};

pub use self::bounds::{Bounds, Scope, Unit};
pub use self::file::{FORMAT, Origin, Parameters, Rule, RuleFile};
pub use self::load::{MAX_FILE_BYTES, decode, read_rules_file};
pub use self::nccl::{NcclAlgorithm, NcclCollective, NcclProtocol, NcclQuery, NcclRule};
pub use self::network::Network;
pub use self::overrides::{BadOverride, Overrides};
pub use self::packed::{PACKED, VARIABLE};
pub use self::parse::MAX_ENTRIES;
pub use self::problem::{BadRules, Problem, plain, quoted, suggestion};
pub use self::target::Target;
use self::trial::Trials;
use crate::{Collective, Query};

/// The text of the built-in rules that hold on every [`Network`].
pub const DEFAULTS: &str = include_str!("defaults/common.toml");
/// The text of those that go before them on a node with more ranks than cores.
pub const CROWDED: &str = include_str!("defaults/crowded.toml");
/// The label of every built-in rule.
pub const BUILT_IN: &str = "built-in";

/// The rules of [`DEFAULTS`], in the order they are tried.
pub fn defaults() -> &'static [Rule] {
    static RULES: LazyLock<Vec<Rule>> = LazyLock::new(|| built_in(DEFAULTS));
    &RULES
}

/// Those of [`CROWDED`].
pub fn crowded_defaults() -> &'static [Rule] {
    static RULES: LazyLock<Vec<Rule>> = LazyLock::new(|| built_in_part(CROWDED));
    &RULES
}

/// For a text that does not name its format.
fn built_in_part(text: &str) -> Vec<Rule> {
    built_in(&format!("format = {FORMAT}\n{text}"))
}

fn built_in(text: &str) -> Vec<Rule> {
    let mut rules = RuleFile::parse(BUILT_IN, text).unwrap_or_else(|error| panic!("{error}")).rules;
    rules.iter_mut().for_each(|rule| rule.origin.label = BUILT_IN.into());
    rules
}

/// What a rule says about the calls that it serves.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Choice {
    pub target: Target,
    /// Bytes. This and the next two are 0 for the default.
    pub segment: u32,
    pub fanout: u32,
    pub window: u32,
    /// Which rule it is: `FILE:LINE`, or a name.
    pub label: Box<str>,
    /// The rule's note, which may be empty.
    pub reason: Box<str>,
    /// How a recording says who served a call: the algorithm, and the rule unless it is built in.
    pub credit: Box<str>,
}

#[derive(Clone, Debug, PartialEq)]
struct Entry {
    scope: Scope,
    /// How far on the next entry for other communicators is, so that a long table is crossed in strides.
    stride: usize,
    choice: Choice,
}

/// One for each collective. Each ends with the host, which takes whatever is left.
type Lists = [Box<[Entry]>; Collective::ALL.len()];

/// All the rules in force, ready to be asked. Rules with the same meaning hash alike in every process.
#[derive(Clone, Debug)]
pub struct Rules {
    /// Those that go before the built-in ones.
    asked: Arc<[Rule]>,
    on_one_node: Arc<Lists>,
    /// Most rules need several nodes, and a job on one is spared reading them.
    on_any_nodes: Arc<OnceLock<Lists>>,
    network: Network,
    is_crowded: bool,
    reproducible: bool,
    trials: Arc<Trials>,
}

impl Rules {
    pub fn builtin() -> Self {
        static RULES: LazyLock<Rules> = LazyLock::new(|| Rules::new(&Overrides::default(), &[]));
        Self { trials: Arc::default(), ..RULES.clone() }
    }

    /// The overrides first, then `rules`, then the built-in ones.
    pub fn new(overrides: &Overrides, rules: &[Rule]) -> Self {
        let overriding = Collective::ALL.into_iter().filter_map(|collective| overrides.rule(collective));
        let asked: Arc<[Rule]> = overriding.chain(rules.iter().cloned()).collect();
        let (on_any_nodes, network, is_crowded, reproducible, trials) = Default::default();
        let on_one_node = lists_for_one_node(asked.iter());
        Self { asked, on_one_node, on_any_nodes, network, is_crowded, reproducible, trials }
    }

    /// The same for a node that has more ranks than cores, or has not. That bears only on calls within the node.
    pub fn crowded(self, is_crowded: bool) -> Self {
        if is_crowded == self.is_crowded {
            return self;
        }
        let was_read = self.on_any_nodes.get().is_some();
        let rules = Self { is_crowded, on_any_nodes: Arc::default(), ..self };
        was_read.then(|| rules.on_any_nodes());
        Self { on_one_node: lists_for_one_node(rules.foremost()), ..rules }
    }

    pub fn is_crowded(&self) -> bool {
        self.is_crowded
    }

    /// Those that go before the network's rules and the common ones.
    fn foremost(&self) -> impl Iterator<Item = &Rule> + Clone {
        self.asked.iter().chain(if self.is_crowded { crowded_defaults() } else { &[] })
    }

    /// The same, with the built-in rules for this network before the common ones. They are read now, and not in a call.
    pub fn on(self, network: Network) -> Self {
        let rules = Self { network, on_any_nodes: Arc::default(), ..self };
        rules.on_any_nodes();
        rules
    }

    #[inline]
    fn on_any_nodes(&self) -> &Lists {
        self.on_any_nodes.get_or_init(|| lists(self.foremost().chain(self.network.rules()).chain(defaults())))
    }

    pub fn network(&self) -> Network {
        self.network
    }

    /// Records that every reduction must keep the canonical order, which whoever asks passes on in [`Query`].
    pub fn reproducible(self, reproducible: bool) -> Self {
        Self { reproducible, ..self }
    }

    #[inline]
    pub fn is_reproducible(&self) -> bool {
        self.reproducible
    }

    /// The first rule that covers the call and fits it. With `host_unfit`, always an algorithm of the engine.
    #[inline]
    pub fn choose(&self, query: &Query) -> &Choice {
        if let Some(choice) = self.trials.choose(query) {
            return choice;
        }
        let lists = if query.nodes == 1 { &self.on_one_node } else { self.on_any_nodes() };
        let entries = &*lists[query.collective as usize];
        let mut index = 0;
        while let Some(entry) = entries.get(index) {
            if !entry.scope.has_communicator(query.ranks, query.nodes) {
                index += entry.stride;
            } else if entry.scope.has_size(query.bytes, query.ranks) && entry.choice.target.fits(query) {
                return &entry.choice;
            } else {
                index += 1;
            }
        }
        &entries[entries.len() - 1].choice
    }

    /// The rules that cover the call and come before the chosen one, since they do not fit it.
    pub fn passed_over(&self, query: &Query) -> impl Iterator<Item = &Choice> {
        let &Query { ranks, nodes, bytes, .. } = query;
        let covers = move |scope: &Scope| scope.has_communicator(ranks, nodes) && scope.has_size(bytes, ranks);
        let covering = self.of(query.collective).filter(move |(scope, _)| covers(scope)).map(|(_, choice)| choice);
        covering.take_while(|choice| !choice.target.fits(query))
    }

    /// One collective's rules, in order.
    pub fn of(&self, collective: Collective) -> impl Iterator<Item = (&Scope, &Choice)> {
        self.on_any_nodes()[collective as usize].iter().map(|entry| (&entry.scope, &entry.choice))
    }
}

fn lists_for_one_node<'a>(foremost: impl Iterator<Item = &'a Rule> + Clone) -> Arc<Lists> {
    lists(foremost.chain(defaults()).filter(|rule| rule.scope.nodes.contains(1))).into()
}

fn lists<'a>(rules: impl Iterator<Item = &'a Rule> + Clone) -> Lists {
    Collective::ALL.map(|collective| {
        let origin = Origin { line: 0, label: BUILT_IN.into(), note: "no other rule fits the call".into() };
        let last =
            Rule { collective, scope: Scope::ANY, algorithm: Target::Host, parameters: Parameters::default(), origin };
        let entries = rules.clone().filter(|rule| rule.collective == collective).map(Entry::new);
        with_strides(entries.chain([Entry::new(&last)]).collect())
    })
}

fn with_strides(mut entries: Vec<Entry>) -> Box<[Entry]> {
    let communicators = |entry: &Entry| (entry.scope.ranks, entry.scope.nodes, entry.scope.per_node);
    for alike in entries.chunk_by_mut(|one, next| communicators(one) == communicators(next)) {
        alike.iter_mut().rev().zip(1..).for_each(|(entry, stride)| entry.stride = stride);
    }
    entries.into()
}

impl Entry {
    fn new(rule: &Rule) -> Self {
        let (target, Parameters { segment, fanout, window }) = (rule.algorithm, rule.parameters);
        let Origin { label, note, .. } = &rule.origin;
        let credit = match target {
            Target::Host if label == BUILT_IN => note.clone(),
            Target::Host => format!("rule {label}"),
            _ if label == BUILT_IN || label == overrides::LABEL => target.to_string(),
            _ => format!("{target}, rule {label}"),
        };
        let [label, reason, credit] = [label, note, &credit].map(|text| text.as_str().into());
        Self { scope: rule.scope, stride: 1, choice: Choice { target, segment, fanout, window, label, reason, credit } }
    }
}

/// The label of the user's rule that a [`Choice::credit`] names, if it names one.
pub fn credited_rule(credit: &str) -> Option<&str> {
    let after_algorithm = || credit.split_once(", rule ").filter(|(algorithm, _)| !algorithm.contains(' '));
    credit.strip_prefix("rule ").or_else(|| Some(after_algorithm()?.1))
}

impl Default for Rules {
    fn default() -> Self {
        Self::builtin()
    }
}

impl From<Overrides> for Rules {
    fn from(overrides: Overrides) -> Self {
        Self::new(&overrides, &[])
    }
}

impl Hash for Rules {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.reproducible, DEFAULTS, CROWDED, self.network.text()).hash(state);
        for collective in Collective::ALL {
            for Rule { scope, algorithm, parameters, .. } in self.asked.iter().filter(|it| it.collective == collective)
            {
                (collective, scope, algorithm, parameters).hash(state);
            }
        }
    }
}
