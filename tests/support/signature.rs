//! Checks a thin Mach-O file's code signature as the kernel would.
//! It shares no code with the signer.

use sha2::{Digest, Sha256};

const LC_CODE_SIGNATURE: usize = 0x1d;

#[track_caller]
pub fn assert_signed(path: &std::path::Path) {
    let file = std::fs::read(path).unwrap();
    let word = |at: usize| <[u8; 4]>::try_from(&file[at..at + 4]).unwrap();
    let little = |at| u32::from_le_bytes(word(at)) as usize;
    let big = |at| u32::from_be_bytes(word(at)) as usize;
    let commands = std::iter::successors(Some(32), |at| Some(at + little(at + 4))).take(little(16));
    let command =
        commands.into_iter().find(|at| little(*at) == LC_CODE_SIGNATURE).expect("it is not signed");
    let start = little(command + 8);
    assert_eq!(big(start), 0xfade_0cc0, "{path:?}");
    let blobs = (0..big(start + 8)).map(|index| start + big(start + 16 + 8 * index));
    let directories: Vec<_> = blobs.filter(|at| big(*at) == 0xfade_0c02).collect();
    assert!(!directories.is_empty(), "{path:?}");
    for directory in directories {
        let [hash_size, hash_kind, _, page_bits] = word(directory + 36);
        assert_eq!((hash_size, hash_kind, big(directory + 32)), (32, 2, start), "{path:?}");
        assert_ne!(big(directory + 12) & 2, 0, "{path:?} is not signed ad hoc");
        let hashes: Vec<u8> =
            file[..start].chunks(1 << page_bits).flat_map(Sha256::digest).collect();
        assert_eq!(big(directory + 28) * 32, hashes.len(), "{path:?}");
        assert!(
            file[directory + big(directory + 16)..].starts_with(&hashes),
            "a page of {path:?} has another hash"
        );
        // The hashes of the other parts, such as entitlements, count backwards from there.
        for entry in (0..big(start + 8)).map(|index| start + 12 + 8 * index) {
            let slot = big(entry);
            let part = start + big(entry + 4);
            if (1..8).contains(&slot) {
                assert!(slot <= big(directory + 24), "{path:?}");
                let hash = Sha256::digest(&file[part..part + big(part + 4)]);
                let stated = &file[directory + big(directory + 16) - 32 * slot..];
                assert!(stated.starts_with(&hash), "part {slot} of {path:?} has another hash");
            }
        }
    }
}
