//! The parser of C declarations, on text that is damaged at random.

use callframe_core::abi::parse::Declarations;
use callframe_core::abi::placement::{CallOptions, place};
use callframe_core::abi::triple::TARGETS;
use callframe_core::abi::types::records_in;

const SOURCE: &str = "
    #pragma pack ( push , 4 ) \n enum e { A = 1 << 3 , B = - A / 2 , C = sizeof ( long ) > 4 ? 'x' : 0x10u } ;
    typedef float v __attribute__ ( ( vector_size ( 16 ) ) ) ; struct none { } ;
    struct s { char c [ A ] [ 2 ] ; int b : 3 , : 0 ; union { v x ; _Complex double z ; } ; struct none n [ 4 ] ; } ;
    \n #pragma pack ( pop ) \n typedef struct { _Alignas ( 8 ) short h ; float r [ ] ; } t ;
    struct s __stdcall f ( struct s a , t b , int ( * g ) ( void ) , long double , ... ) ;
    __attribute__ ( ( regparm ( 2 ) ) ) t k ( t , enum e , v ) { return 0 ; }";
const ODD_WORDS: [&str; 12] =
    ["0", "-1", "18446744073709551615", "281474976710656", "4294967296", "__int128", "'", "\"", "/*", "é", "\\", "#"];

#[test]
fn damaged_text_gives_an_answer_or_an_error_that_points_into_it() {
    let words: Vec<&str> = SOURCE.split(' ').filter(|word| !word.is_empty()).collect();
    let (mut random, mut placed) = (fastrand::Rng::with_seed(4), 0);
    for (_, target) in TARGETS.into_iter().cycle().take(3000) {
        let mut damaged = words.clone();
        for _ in 0..random.usize(1..3) {
            let choices = if random.bool() { &words[..] } else { &ODD_WORDS };
            damaged[random.usize(..words.len())] =
                if random.u8(..4) == 0 { "" } else { choices[random.usize(..choices.len())] };
        }
        let text = damaged.join(" ");
        match Declarations::parse(&text, target) {
            Err(error) => assert!(text.get(error.span.clone()).is_some(), "{error:?}: {text}"),
            Ok(declarations) => {
                for layout in records_in(declarations.model, &declarations.records) {
                    assert!(layout.fields.iter().all(|field| field.offset + field.size <= layout.size), "{text}");
                }
                placed += declarations
                    .functions
                    .iter()
                    .filter_map(|it| place(it, target, CallOptions::default()).ok())
                    .count();
            }
        }
    }
    assert!(placed > 50, "only {placed} functions were placed");
}
