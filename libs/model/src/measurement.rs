//! What a job has really used, as opposed to what it was granted. A figure that could not be measured is absent.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::record::Allocation;

/// The most samples that a node keeps.
pub const MAX_SAMPLES: usize = 720;
const MAX_DEVICES: usize = 64;
const MAX_NODE_NAME_CHARS: usize = 100;

/// What an attempt has used since it last started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct AttemptUsage {
    /// The time from the start to the last sample, which the other figures cover.
    pub measured_seconds: u64,
    /// The CPU time of all nodes together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu_seconds: Option<f64>,
    /// The most memory that any one node has used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peak_memory_bytes: Option<u64>,
    /// How busy the accelerators were on average, from 0 to 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accelerator_utilization: Option<f64>,
    /// The most memory that any one accelerator has used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peak_accelerator_memory_bytes: Option<u64>,
    /// For how long no accelerator had been busy at the last sample.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accelerator_idle_seconds: Option<u64>,
    /// For how long neither a CPU nor an accelerator had been busy at the last sample.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub idle_seconds: Option<u64>,
}

/// The samples of one node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct NodeSamples {
    pub rank: u32,
    pub name: String,
    pub usage: AttemptUsage,
    /// The latest samples, oldest first.
    pub samples: Vec<Sample>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Sample {
    /// The time since the attempt started.
    pub seconds: u64,
    /// The CPU time up to this sample.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu_seconds: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory_bytes: Option<u64>,
    pub accelerators: Vec<DeviceSample>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct DeviceSample {
    /// How busy the device is, from 0 to 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub utilization: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory_bytes: Option<u64>,
}

impl NodeSamples {
    /// Parses the lines that `sample.sh` writes. The job can write to them too, so any other line is skipped.
    pub fn parse<'a>(rank: u32, lines: impl DoubleEndedIterator<Item = &'a str>) -> Option<Self> {
        let mut newest_first = lines.rev().filter_map(parse_line).take(MAX_SAMPLES);
        let (name, usage, last) = newest_first.next()?;
        let mut samples: Vec<_> =
            [last].into_iter().chain(newest_first.map(|(_, _, sample)| sample)).collect();
        samples.reverse();
        Some(Self { rank, name, usage, samples })
    }
}

fn parse_line(line: &str) -> Option<(String, AttemptUsage, Sample)> {
    let words: Vec<&str> = line.split(' ').collect();
    let [
        age,
        node,
        cpu,
        memory,
        peak,
        cpu_busy_at,
        device_busy_at,
        device_work,
        device_time,
        device_peak,
        devices,
    ] = words[..]
    else {
        return None;
    };
    // A larger number would overflow as bytes.
    let number = |word: &str| word.parse::<u64>().ok().filter(|number| *number < 1 << 43);
    let seconds = number(age)?;
    let cpu_seconds = number(cpu).map(|hundredths| hundredths as f64 / 100.0);
    let idle_since = |word| number(word).map(|busy_at| seconds.saturating_sub(busy_at));
    let fraction = |percent: f64| (percent / 100.0).min(1.0);

    let accelerator_idle_seconds = idle_since(device_busy_at);
    let usage = AttemptUsage {
        measured_seconds: seconds,
        cpu_seconds,
        peak_memory_bytes: number(peak).map(|kib| kib << 10),
        accelerator_utilization: number(device_work)
            .zip(number(device_time).filter(|time| *time > 0))
            .map(|(work, time)| fraction(work as f64 / time as f64)),
        peak_accelerator_memory_bytes: number(device_peak).map(|mib| mib << 20),
        accelerator_idle_seconds,
        idle_seconds: idle_since(cpu_busy_at)
            .map(|idle| accelerator_idle_seconds.map_or(idle, |other| other.min(idle))),
    };

    let device = |(percent, mib)| DeviceSample {
        utilization: number(percent).map(|percent| fraction(percent as f64)),
        memory_bytes: number(mib).map(|mib| mib << 20),
    };
    let accelerators =
        devices.split(',').filter_map(|pair| pair.split_once(':')).take(MAX_DEVICES).map(device).collect();
    let sample =
        Sample { seconds, cpu_seconds, memory_bytes: number(memory).map(|kib| kib << 10), accelerators };
    Some((node.chars().take(MAX_NODE_NAME_CHARS).collect(), usage, sample))
}

impl AttemptUsage {
    /// Combines the nodes of a job that has `node_count`. Sums and idle times are given only if all nodes have them.
    pub fn of_nodes(nodes: &[NodeSamples], node_count: u32) -> Option<Self> {
        fn of_all<T>(usages: &[&AttemptUsage], figure: fn(&AttemptUsage) -> Option<T>) -> Vec<T> {
            usages.iter().map(|usage| figure(usage)).collect::<Option<_>>().unwrap_or_default()
        }
        let usages: Vec<&Self> = nodes.iter().map(|node| &node.usage).collect();
        let all = if usages.len() >= node_count as usize { &usages[..] } else { &[] };
        let sum = |figures: Vec<f64>| figures.into_iter().reduce(|sum, figure| sum + figure);

        Some(Self {
            measured_seconds: usages.iter().map(|usage| usage.measured_seconds).max()?,
            cpu_seconds: sum(of_all(all, |usage| usage.cpu_seconds)),
            peak_memory_bytes: usages.iter().filter_map(|usage| usage.peak_memory_bytes).max(),
            accelerator_utilization: sum(of_all(all, |usage| usage.accelerator_utilization))
                .map(|sum| sum / all.len() as f64),
            peak_accelerator_memory_bytes: usages
                .iter()
                .filter_map(|usage| usage.peak_accelerator_memory_bytes)
                .max(),
            accelerator_idle_seconds: of_all(all, |usage| usage.accelerator_idle_seconds).into_iter().min(),
            idle_seconds: of_all(all, |usage| usage.idle_seconds).into_iter().min(),
        })
    }

    /// Returns how many CPUs of each node were busy on average.
    pub fn busy_cpus(&self, nodes: u32) -> Option<f64> {
        let node_seconds = self.measured_seconds as f64 * f64::from(nodes);
        self.cpu_seconds.filter(|_| node_seconds > 0.0).map(|seconds| seconds / node_seconds)
    }

    /// Returns the share of the granted CPUs that was busy on average. It is above 1 where nothing holds a job to them.
    pub fn cpu_utilization(&self, granted: &Allocation) -> Option<f64> {
        let cpus = granted.cpus.map(|cpus| cpus.millis() as f64 / 1000.0).filter(|cpus| *cpus > 0.0)?;
        Some(self.busy_cpus(granted.nodes)? / cpus)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_are_combined_and_what_is_missing_stays_absent() {
        let first = NodeSamples::parse(
            0,
            "5 a 1 - - 0 - - - - -\n100 a 5000 1024 2048 90 40 2500 100 6000 0:10,-:-\n10 a".lines(),
        );
        let second = NodeSamples::parse(1, "99 b 1000 - 4096 20 - - - - -".lines());
        let nodes = [first.unwrap(), second.unwrap()];
        assert_eq!(nodes[0].samples.iter().map(|sample| sample.seconds).collect::<Vec<_>>(), [5, 100]);
        assert_eq!(nodes[0].usage.accelerator_utilization, Some(0.25));
        assert_eq!(
            nodes[0].samples[1].accelerators[1],
            DeviceSample { utilization: None, memory_bytes: None }
        );

        let expected = AttemptUsage {
            measured_seconds: 100,
            cpu_seconds: Some(60.0),
            peak_memory_bytes: Some(4 << 20),
            peak_accelerator_memory_bytes: Some(6000 << 20),
            idle_seconds: Some(10),
            ..AttemptUsage::default()
        };
        assert_eq!(AttemptUsage::of_nodes(&nodes, 2), Some(expected.clone()));
        assert_eq!(
            AttemptUsage::of_nodes(&nodes, 3),
            Some(AttemptUsage { cpu_seconds: None, idle_seconds: None, ..expected })
        );
        assert_eq!(AttemptUsage::of_nodes(&[], 1), None);
    }
}
