//! A job that uses a known amount of memory and CPU time, to hold measurements against.

use serde_json::{Value, json};

const MEMORY_BYTES: u64 = 400 << 20;
const CPU_SECONDS: f64 = 3.0;

/// Returns a command that fills the memory, uses the CPU time, partly in a child that it waits for, and then rests.
/// The time includes that of filling the memory, which varies with the machine's load.
pub fn command() -> Value {
    let script = format!(
        "my $memory; vec($memory, {MEMORY_BYTES} - 1, 8) = 1;
         system 'perl', '-e', 'until ((times)[0] + (times)[1] >= 1.5) {{ for (1 .. 100000) {{}} }}';
         until ((times)[0] + (times)[1] + (times)[2] + (times)[3] >= {CPU_SECONDS}) {{ for (1 .. 100000) {{}} }}
         sleep 15"
    );
    json!(["perl", "-e", script])
}

/// Asserts that an attempt's `usage` is within a tenth of the known amounts.
pub fn assert_measured(usage: &Value) {
    for (figure, known) in [("cpu_seconds", CPU_SECONDS), ("peak_memory_bytes", MEMORY_BYTES as f64)] {
        let measured = usage[figure].as_f64().unwrap_or_else(|| panic!("{usage}"));
        assert!((measured / known - 1.0).abs() < 0.1, "{usage}");
    }
}
