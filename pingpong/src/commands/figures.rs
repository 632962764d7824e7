//! Measured numbers, as people read them.

/// Rounds to three digits or so, with no zeros at the end of a fraction.
pub fn rounded(value: f64) -> String {
    let decimals =
        if value >= 99.95 { 0 } else { (2.0 - value.max(1e-4).log10().floor()) as usize };
    let text = format!("{value:.decimals$}");
    if decimals > 0 { text.trim_end_matches('0').trim_end_matches('.').into() } else { text }
}

pub fn rate(mbit_per_s: f64) -> String {
    match mbit_per_s {
        ..0.0009995 => format!("{:.0} bit/s", mbit_per_s * 1e6),
        ..0.9995 => rounded(mbit_per_s * 1e3) + " kbit/s",
        ..999.5 => rounded(mbit_per_s) + " Mbit/s",
        _ => rounded(mbit_per_s / 1e3) + " Gbit/s",
    }
}

#[test]
fn figures_have_three_digits() {
    assert_eq!([0.05, 3.0, 2.46, 99.99, 390.4].map(rounded), ["0.05", "3", "2.46", "100", "390"]);
    let rates = [0.004, 9.999, 999.4, 999.6, 392_400.0].map(rate);
    assert_eq!(rates, ["4 kbit/s", "10 Mbit/s", "999 Mbit/s", "1 Gbit/s", "392 Gbit/s"]);
}
