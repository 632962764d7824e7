//! Whatever the control channel's decoder accepts can be sent again, and is safe to show.

#![no_main]

use pingpong_core::peer::Message;
use pingpong_core::peer::message::Decoder;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [piece, bytes @ ..] = input else { return };
    let mut decoder = Decoder::default();
    for mut piece in bytes.chunks(usize::from(*piece) + 1) {
        loop {
            match decoder.next_message(&mut piece) {
                Err(_) => return,
                Ok(None) => break,
                Ok(Some(Message::Hello(hello))) => drop(hello.settings.validate()),
                Ok(Some(Message::Failed(failure))) => {
                    for diagnosis in failure.diagnoses("peer") {
                        let line = diagnosis.to_string();
                        assert!(line.chars().all(|shown| matches!(shown, ' '..='~' | 'µ')));
                    }
                }
                Ok(Some(message)) => {
                    let again = Decoder::default().next_message(&mut &message.encode()[..]);
                    assert_eq!(again, Ok(Some(message)));
                }
            }
        }
    }
});
