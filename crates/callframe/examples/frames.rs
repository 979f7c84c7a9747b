//! Prints the slots of a file's three largest frames: `cargo run --example frames -- FILE`.

use callframe::Binary;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let binary = Binary::open(std::env::args_os().nth(1).ok_or("usage: frames FILE")?)?;
    for function in binary.functions().iter().take(3) {
        println!("{}: {} bytes", function.name, function.frame_size);
        // Static functions may share a name, so the place is the sure way to ask for one.
        for slot in binary.frame(&function.place.to_string())?.slots {
            let holds = slot.name.as_deref().or(slot.register).unwrap_or_default();
            println!("  CFA{:<+7} {:>5}  {:?} {holds}", slot.offset, slot.size, slot.kind);
        }
    }
    Ok(())
}
