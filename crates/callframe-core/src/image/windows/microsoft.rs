//! What a name in Microsoft's C++ mangling says.

use msvc_demangler::{CallingConv, DemangleFlags, FuncClass, Type};

use super::expansion;

/// MSVC itself replaces a longer name with a hash.
const LONGEST_SYMBOL: usize = 4096;

fn is_mangled(symbol: &str) -> bool {
    symbol.starts_with('?') && symbol.len() <= LONGEST_SYMBOL && expansion::is_modest(symbol)
}

pub fn demangle(symbol: &str) -> Option<String> {
    let flags = DemangleFlags::llvm()
        | DemangleFlags::NO_ACCESS_SPECIFIERS
        | DemangleFlags::NO_FUNCTION_RETURNS
        | DemangleFlags::NO_MEMBER_TYPE
        | DemangleFlags::NO_MS_KEYWORDS
        | DemangleFlags::NO_CLASS_TYPE;
    is_mangled(symbol).then(|| msvc_demangler::demangle(symbol, flags).ok())?
}

fn type_of(symbol: &str) -> Option<Type<'_>> {
    is_mangled(symbol).then(|| Some(msvc_demangler::parse(symbol).ok()?.symbol_type))?
}

pub fn names_data(symbol: &str) -> bool {
    matches!(type_of(symbol), Some(Type::Var(..) | Type::CXXVFTable(..) | Type::CXXVBTable(..)))
}

/// The id of the i386 convention that a decorated or mangled name states, unless it is cdecl.
pub fn convention_named_by(symbol: &str) -> Option<&'static str> {
    if let Some(Type::NonMemberFunction(convention, ..) | Type::MemberFunction(_, convention, ..)) = type_of(symbol) {
        return match convention {
            CallingConv::Stdcall => Some("stdcall"),
            CallingConv::Fastcall => Some("fastcall"),
            CallingConv::Thiscall => Some("thiscall"),
            _ => None,
        };
    }
    let (stem, _) =
        symbol.rsplit_once('@').filter(|(stem, bytes)| bytes.parse::<u16>().is_ok() && !stem.ends_with('@'))?;
    Some(if stem.starts_with('@') { "fastcall" } else { "stdcall" })
}

/// The bytes that the i386 function with this name pops, if its name settles that.
pub fn bytes_popped_by(symbol: &str) -> Option<u16> {
    // The runtime's 64-bit arithmetic takes two operands off the stack, with no decoration to say so.
    if matches!(symbol, "__allmul" | "__alldiv" | "__aulldiv" | "__allrem" | "__aullrem") {
        return Some(16);
    }
    let (convention, parameters, result, this_on_stack) = match type_of(symbol)? {
        Type::NonMemberFunction(convention, parameters, _, result) => (convention, parameters, result, false),
        Type::MemberFunction(class, convention, parameters, _, result) => {
            let this_on_stack = !class.contains(FuncClass::STATIC) && convention != CallingConv::Thiscall;
            (convention, parameters, result, this_on_stack)
        }
        _ => return None,
    };
    match convention {
        CallingConv::Cdecl => return Some(0),
        // A constructor takes a further argument if its class has a virtual base, which the name does not say.
        CallingConv::Thiscall | CallingConv::Stdcall if !symbol.starts_with("??0") && !symbol.starts_with("??$?0") => {}
        _ => return None,
    }
    // A result that is a record may or may not go through a hidden pointer.
    stack_size(&result)?;
    Some(parameters.types.iter().map(stack_size).sum::<Option<u16>>()? + if this_on_stack { 4 } else { 0 })
}

fn stack_size(of: &Type<'_>) -> Option<u16> {
    use Type::*;
    match of {
        None | Void(_) => Some(0),
        Int64(_) | Uint64(_) | Double(_) | Ldouble(_) => Some(8),
        Ptr(..) | Ref(..) | RValueRef(..) | Bool(_) | Char(_) | Schar(_) | Uchar(_) | Wchar(_) | Short(_)
        | Ushort(_) | Int(_) | Uint(_) | Long(_) | Ulong(_) | Float(_) => Some(4),
        _ => Option::None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_tells_what_is_popped() {
        for (symbol, popped) in [
            ("?f@@YAHHH@Z", Some(0)),
            ("?f@@YGHHN@Z", Some(12)),
            ("?f@T@@QAEXH_N@Z", Some(8)),
            ("?f@T@@QAGXH@Z", Some(8)),
            ("??1T@@UAE@XZ", Some(0)),
            ("??0T@@QAE@H@Z", None),
            ("?f@T@@QAEXVU@@@Z", None),
            ("?f@T@@QAE?AVU@@XZ", None),
        ] {
            assert_eq!(bytes_popped_by(symbol), popped, "{symbol}");
        }
    }
}
