//! An adapter's vital product data, as section 6.27 of the PCI Express Base Specification 6.0 lays
//! it out.

use std::io::Read;

const IDENTIFIER: u8 = 0x82;
const READ_ONLY_FIELDS: u8 = 0x90;

/// Each four bytes take a call to the firmware, so this reads no further than it must.
pub fn serial_number(mut data: impl Read) -> Option<String> {
    read_resource(&mut data, IDENTIFIER)?;
    let fields = read_resource(&mut data, READ_ONLY_FIELDS)?;
    let mut rest = &fields[..];
    while let [first, second, length, after @ ..] = rest {
        let (value, next) = after.split_at_checked((*length).into())?;
        if [*first, *second] == *b"SN" {
            let serial = String::from_utf8_lossy(value).trim_matches([' ', '\0']).to_owned();
            return (!serial.is_empty()).then_some(serial);
        }
        rest = next;
    }
    None
}

fn read_resource(data: &mut impl Read, wanted: u8) -> Option<Vec<u8>> {
    let mut header = [0; 3];
    data.read_exact(&mut header).ok()?;
    let [tag, length @ ..] = header;
    if tag != wanted {
        return None;
    }
    let mut bytes = vec![0; u16::from_le_bytes(length).into()];
    data.read_exact(&mut bytes).ok()?;
    Some(bytes)
}

#[test]
fn the_serial_number_is_found_only_in_whole_data() {
    let data = b"\x82\x03\0CX7\x90\x12\0PN\x04MCX7SN\x08MT2231  \x78";
    assert_eq!(serial_number(&data[..]).as_deref(), Some("MT2231"));
    for end in 0..data.len() - 1 {
        assert_eq!(serial_number(&data[..end]), None);
    }
    assert_eq!(serial_number(&[0xff; 64][..]), None);
}
