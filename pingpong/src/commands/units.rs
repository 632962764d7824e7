//! Numbers as `ibv_pingpong` reads them: whole, or not at all.

use std::time::Duration;

/// Reads a decimal number, or a hexadecimal one after `0x`.
pub fn integer<T: TryFrom<u64>>(text: &str) -> Option<T> {
    let number = text
        .strip_prefix("0x")
        .map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16));
    number.ok()?.try_into().ok()
}

/// Reads a size, in which `k`, `M` and `G` are powers of 1024.
pub fn bytes(text: &str) -> Option<u32> {
    large_bytes(text)?.try_into().ok()
}

pub fn large_bytes(text: &str) -> Option<u64> {
    let units = [(['k', 'K'], 10), (['m', 'M'], 20), (['g', 'G'], 30)];
    let (digits, shift) = units
        .iter()
        .find_map(|&(unit, shift)| Some((text.strip_suffix(unit)?, shift)))
        .unwrap_or((text, 0));
    integer::<u64>(digits)?.checked_mul(1 << shift)
}

/// Reads a count, in which `k`, `M` and `G` are powers of 1000.
pub fn count(text: &str) -> Option<u32> {
    let units = [(['k', 'K'], 1), (['m', 'M'], 2), (['g', 'G'], 3)];
    let (digits, power) = units
        .iter()
        .find_map(|&(unit, power)| Some((text.strip_suffix(unit)?, power)))
        .unwrap_or((text, 0));
    integer::<u32>(digits)?.checked_mul(1000_u32.pow(power))
}

/// Reads a list with commas, in which each item is a size or `SMALLEST..LARGEST`.
pub fn byte_ranges(text: &str) -> Option<Vec<(u32, u32)>> {
    let range = |text: &str| {
        let (smallest, largest) = text.split_once("..").unwrap_or((text, text));
        Some((bytes(smallest)?, bytes(largest)?))
    };
    text.split(',').map(str::trim).map(range).collect()
}

/// Reads a time above zero, and up to a year. A bare number counts in units of `default` seconds.
pub fn time(text: &str, default: f64) -> Option<Duration> {
    let units = [
        ("ns", 1e-9),
        ("us", 1e-6),
        ("ms", 1e-3),
        ("s", 1.0),
        ("m", 60.0),
        ("h", 3600.0),
        ("d", 86400.0),
    ];
    let (digits, unit) = units
        .iter()
        .find_map(|&(name, unit)| Some((text.strip_suffix(name)?, unit)))
        .unwrap_or((text, default));
    let seconds = digits.parse::<f64>().ok()? * unit;
    (1e-9..=366.0 * 86400.0).contains(&seconds).then(|| Duration::from_secs_f64(seconds))
}

/// Reads bits a second, in which `k`, `M`, `G` and `T` are powers of 1000. A `B` is refused, since
/// it may mean bytes.
pub fn megabits(text: &str) -> Option<f64> {
    let text = ["bit/s", "b/s", "bps", "bit", "b"]
        .iter()
        .find_map(|unit| text.strip_suffix(unit))
        .unwrap_or(text);
    let units = [(['k', 'K'], 1e-3), (['m', 'M'], 1.0), (['g', 'G'], 1e3), (['t', 'T'], 1e6)];
    let (digits, unit) =
        units.iter().find_map(|&(name, unit)| Some((text.strip_suffix(name)?, unit)))?;
    Some(digits.trim_end().parse::<f64>().ok()? * unit)
        .filter(|rate| rate.is_finite() && *rate > 0.0)
}

/// Reads a share from 0 to 1, or from 0% to 100%.
pub fn fraction(text: &str) -> Option<f64> {
    let (digits, whole) = text.strip_suffix('%').map_or((text, 1.0), |digits| (digits, 100.0));
    Some(digits.parse::<f64>().ok()? / whole).filter(|fraction| (0.0..=1.0).contains(fraction))
}

#[test]
fn units_are_read_and_nonsense_is_not() {
    assert_eq!(
        ["4k", "1M", "0x10", "4G", "4x", "-1", ""].map(bytes),
        [Some(4096), Some(1 << 20), Some(16), None, None, None, None]
    );
    assert_eq!(byte_ranges("8..1M, 5"), Some(vec![(8, 1 << 20), (5, 5)]));
    assert_eq!(["8..", "8,", ",", "8;9"].map(byte_ranges), [const { None }; 4]);
    assert_eq!(
        ["10k", "4G", "5G", "1.5k"].map(count),
        [Some(10_000), Some(4_000_000_000), None, None]
    );
    assert_eq!(["370G", "900M", "2.5 Gbit/s"].map(megabits), [370e3, 900.0, 2500.0].map(Some));
    assert_eq!(["370", "46GB", "46GB/s", "0G", "-1G", "infG", "nanM"].map(megabits), [None; 7]);
    let millis = |text| time(text, 1.0).map(|time| time.as_millis());
    assert_eq!(
        ["2", "250ms", "1.5m", "0", "nan", "1e99"].map(millis),
        [Some(2000), Some(250), Some(90_000), None, None, None]
    );
    assert_eq!(
        ["0.5", "10%", "2", "nan", "-1%"].map(fraction),
        [Some(0.5), Some(0.1), None, None, None]
    );
}
