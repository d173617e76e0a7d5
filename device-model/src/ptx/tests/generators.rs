//! Strategies that generate PTX text, for property tests.
//!
//! They build from the bottom up: computations and accesses, then counted loops, then statements with
//! branches and nested loops, then whole functions. Statements use the registers 0 to 2 of each type
//! freely. The higher ones are kept for addresses and counters.

use proptest::prelude::*;
use proptest::sample::select;

use super::function;

/// The words of data that statements use. Each lane leaves its registers in a word after them.
pub(super) const WORDS: u64 = 2048;

/// The trips of a loop whose first half outlasts a turn, after which the SIMT engine compiles it.
pub(super) const LONG_LOOP: u32 = 511;

/// Instructions, each as an opcode and the letters of its registers. `T` stands for each of a list
/// of types, and `X` for that type's letter.
#[rustfmt::skip]
const FORMS: &[(&[&str], &[&str])] = &[
    (&["u16", "s16", "u32", "s32", "u64", "s64"], &[
        "add.T XXX", "sub.T XXX", "mul.lo.T XXX", "mul.hi.T XXX", "mad.lo.T XXXX", "div.T XXX", "rem.T XXX",
        "min.T XXX", "max.T XXX", "shr.T XXr", "selp.T XXXp", "mov.T XX", "setp.lt.T pXX", "setp.ge.T pXX",
        "setp.eq.T pXX", "setp.gt.T pXX", "set.le.u32.T rXX", "cvt.s64.T RX", "cvt.T.s8 Xr", "cvt.u8.T rX",
        "cvt.s16.T RX", "cvt.rn.f32.T fX", "cvt.rn.f64.T FX",
    ]),
    (&["b16", "b32", "b64"], &["and.T XXX", "or.T XXX", "xor.T XXX", "not.T XX", "cnot.T XX", "shl.T XXr"]),
    (&["b32", "b64"], &["clz.T rX", "popc.T rX", "brev.T XX"]),
    (&["s32", "s64"], &["neg.T XX", "abs.T XX", "cvt.rzi.T.f64 XF", "cvt.rni.T.f32 Xf"]),
    (&["u32", "u64"], &["cvt.rzi.T.f32 Xf", "cvt.rpi.T.f64 XF"]),
    (&["f32", "f64"], &[
        "add.T XXX", "sub.T XXX", "mul.T XXX", "div.rn.T XXX", "fma.rn.T XXXX", "min.T XXX", "max.T XXX",
        "neg.T XX", "abs.T XX", "sqrt.rn.T XX", "rcp.rn.T XX", "copysign.T XXX", "cvt.rmi.T.T XX", "selp.T XXXp",
        "setp.ne.T pXX", "setp.equ.T pXX", "setp.ltu.T pXX", "setp.ge.T pXX", "setp.nan.T pXX", "testp.finite.T pX",
    ]),
    (&["pred"], &["and.T ppp", "xor.T ppp", "not.T pp"]),
    (&["b32"], &[
        "mul.wide.s32 Rrr", "mad.wide.u32 RrrR", "shf.l.wrap.b32 rrrr", "mov.b32 rf", "mov.b64 FR",
        "cvt.f64.f32 Ff", "cvt.rn.f32.f64 fF", "sin.approx.f32 ff",
    ]),
];

const INTEGERS: &[&str] = &[
    "0",
    "1",
    "-1",
    "7",
    "31",
    "64",
    "-32768",
    "0x80000000",
    "0x8000000000000000",
];
const FLOATS: &[&str] = &[
    "0.0",
    "0d8000000000000000",
    "1.5",
    "0dc1e0000000200000",
    "0d7ff0000000000000",
];

/// The letter with which the names of the registers of a type start.
fn letter(ty: &str) -> &'static str {
    match (&ty[..1], &ty[1..]) {
        ("p", _) => "p",
        ("f", "32") => "f",
        ("f", _) => "F",
        (_, "16") => "h",
        (_, "64") => "R",
        _ => "r",
    }
}

/// One arithmetic instruction, on registers or on constants that are edge cases.
pub(super) fn computation() -> impl Strategy<Value = String> {
    let forms = FORMS.iter().flat_map(|(types, forms)| {
        types.iter().flat_map(|ty| {
            forms
                .iter()
                .map(|form| form.replace('T', ty).replace('X', letter(ty)))
        })
    });
    (
        select(forms.collect::<Vec<_>>()),
        [0..3_usize, 0..45, 0..45, 0..45],
    )
        .prop_map(|(form, picks)| {
            let (opcode, letters) = form.split_once(' ').unwrap();
            let operand = |(letter, pick): (char, usize)| match letter {
                'f' | 'F' if pick >= 36 => FLOATS[pick % FLOATS.len()].to_owned(),
                'h' | 'r' | 'R' if pick >= 36 => INTEGERS[pick % INTEGERS.len()].to_owned(),
                _ => format!("%{letter}{}", pick % 3),
            };
            let operands: Vec<String> = letters.chars().zip(picks).map(operand).collect();
            let (text, to) = (format!("{opcode} {};", operands.join(",")), &operands[0]);
            // Which NaN an operation gives is not defined.
            match &to[1..2] {
                "f" => {
                    format!("{text} setp.nan.f32 %p7,{to},{to}; selp.f32 {to},0f7fc00000,{to},%p7;")
                }
                "F" => format!(
                    "{text} setp.nan.f64 %p7,{to},{to}; selp.f64 {to},0d7ff8000000000000,{to},%p7;"
                ),
                _ => text,
            }
        })
}

/// A load, store or atomic operation at `%R7` plus an offset.
fn access() -> impl Strategy<Value = String> {
    let types = select(&["u8", "s8", "s16", "u32", "s32", "u64", "f32", "f64"][..]);
    (types, 0..8, 0..3, 0..3).prop_map(|(ty, kind, register, word)| {
        let (register, at) = (
            format!("%{}{register}", letter(ty)),
            format!("[%R7+{}]", 8 * word),
        );
        match kind {
            0 => format!("atom.add.u32 %r0,{at},%r1;"),
            1..4 => format!("st.{ty} {at},{register};"),
            _ => format!("ld.{ty} {register},{at};"),
        }
    })
}

/// An access at an address that depends on a register, in the data or in local memory.
fn scattered_access() -> impl Strategy<Value = String> {
    (access(), 0..3, prop::bool::weighted(0.3)).prop_map(|(access, index, local)| {
        let (base, mask) = if local {
            ("%R15", 24)
        } else {
            ("%data", 4 * WORDS - 8)
        };
        format!("and.b64 %R7,%R{index},{mask}; add.u64 %R7,%R7,{base}; {access}")
    })
}

/// A loop whose counter may wrap around and whose accesses may leave the data. Parts of its body
/// depend on the data or on the counter, and `%R10` is an index that it carries from trip to trip.
pub(super) fn counted_loop() -> impl Strategy<Value = String> {
    let strided = (
        access(),
        select(&[0, 8, 8, 8, -8, 16, 72, 128][..]),
        0..3_u64,
        select(&[9, 9, 10][..]),
    )
        .prop_map(|(access, scale, part, index)| {
            format!(
                "mul.lo.u64 %R7,%R{index},{scale}; add.u64 %R7,%R7,%data; add.u64 %R7,%R7,{}; {access}",
                (3 + part) * WORDS
            )
        });
    let part = prop_oneof![4 => strided, 2 => computation(), 1 => scattered_access()];
    let condition = prop_oneof![
        3 => Just(String::new()),
        1 => (0..3).prop_map(|guard| format!("@%p{guard} bra S#;")),
        2 => (select(&["lt", "ge", "eq", "ne"][..]), select(&[0, 1, 30, -60][..]))
            .prop_map(|(relation, index)| format!("setp.{relation}.s64 %p5,%R9,{index}; @%p5 bra S#;")),
    ];
    let parts = prop::collection::vec((condition, part), 1..4);
    let body = (parts, select(&[0, 0, 5][..])).prop_map(|(parts, first_carried)| {
        let labelled = parts.iter().enumerate().map(|(index, (condition, part))| {
            format!("{condition} {part} S#:").replace("S#", &format!("S{index}_#"))
        });
        (Vec::from_iter(labelled), first_carried)
    });
    let counter = (
        select(&["s32", "u32", "s64", "u64"][..]),
        select(&[0_i64, 9, -40, 0x7fff_ffd8][..]),
    );
    let limits = (
        select(&[1_i64, 1, 2, -1, -3][..]),
        1..250_i64,
        0..4_usize,
        any::<bool>(),
    );
    (body, counter, limits).prop_map(|((body, first_carried), (ty, first), (step, trips, relation, negated))| {
        let (counter, last) = (format!("%{}8", letter(ty)), first + step * trips);
        // A test that holds for every value of the type would never end the loop.
        let relation = if (last + 4) & 0x7fff_ffff < 8 {
            relation.min(2)
        } else {
            relation
        };
        let relations = match (step > 0, negated) {
            (true, false) => ["ne", "ne", "lt", "le"],
            (true, true) => ["eq", "eq", "ge", "gt"],
            (false, false) => ["ne", "ne", "gt", "ge"],
            (false, true) => ["eq", "eq", "le", "lt"],
        };
        format!(
            "mov.{ty} {counter},{first}; mov.u64 %R10,{first_carried};
            L#: cvt.s64.s{} %R9,{counter}; sub.u64 %R9,%R9,{first}; {}
            add.u64 %R10,%R9,{step}; add.{ty} {counter},{counter},{step}; setp.{}.{ty} %p6,{counter},{last}; @{}%p6 bra L#;",
            &ty[1..],
            body.join("\n").replace("\n", "\n.loc 1 # 0\n"),
            relations[relation],
            if negated { "!" } else { "" },
        )
    })
}

/// Gives the labels and lines that are written `#` numbers of their own.
pub(super) fn numbered(statement: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
    (statement, (1..u32::MAX).no_shrink()).prop_map(|(text, number)| {
        format!("\n.loc 1 # 0\n{text}").replace('#', &number.to_string())
    })
}

/// Gives a register a value that is linear in the lane's number, and may wrap around among the lanes.
pub(super) fn linear_value() -> impl Strategy<Value = String> {
    let strides = select(&["0", "1", "1", "-1", "8", "0x10000000"][..]);
    let forms = select(&["mad.lo.u32 %r", "mad.wide.s32 %R"][..]);
    (forms, 0..3, strides, select(INTEGERS))
        .prop_map(|(form, to, stride, base)| format!("{form}{to},%r15,{stride},{base};"))
}

/// Operations on the bits of a linear value that moves halfway through a [`LONG_LOOP`], so that
/// their results may lose the formula for which they were compiled. They are added up in `%R0`.
pub(super) fn bits_of_linear_value() -> impl Strategy<Value = String> {
    let operations = select(&["or.b", "xor.b", "and.b", "shr.u", "shr.s"][..]);
    let constants = select(&["1", "5", "8", "31", "32", "64", "255", "-32", "-1"][..]);
    let strides = select(&["1", "1", "-1", "4", "6", "0x400", "0x8000000"][..]);
    let drifts = select(&["1", "13", "32", "-4", "250", "0x7ffffff0"][..]);
    let widths = select(&[("16", "%h1"), ("32", "%r1"), ("64", "%R1")][..]);
    let parts = (
        operations,
        constants,
        strides,
        drifts,
        widths,
        select(INTEGERS),
    );
    parts.prop_map(|(operation, constant, stride, drift, (bits, value), base)| {
        format!(
            "shr.u32 %r2,%r14,8; sub.u32 %r2,1,%r2; mad.wide.s32 %R2,%r2,{drift},{base};
            mad.wide.s32 %R2,%r15,{stride},%R2; cvt.u{bits}.u64 {value},%R2;
            {operation}{bits} {value},{value},{constant}; cvt.u64.u{bits} %R2,{value}; mad.lo.u64 %R0,%R0,3,%R2;"
        )
    })
}

/// An access to the lane's own element of an array, or to its local memory.
fn own_access() -> impl Strategy<Value = String> {
    let types = select(&[("s16", 2), ("u32", 4), ("f32", 4), ("u64", 8), ("f64", 8)][..]);
    let parts = (types, select(&["ld", "st"][..]), 0..3, 0..3_u64, 0..4);
    parts.prop_map(|((ty, size), opcode, register, array, place)| {
        // Each array has elements of one size, and starts somewhere inside a line.
        let start = 1024 * size + 512 * array + 8 * array;
        let address = match place {
            0 => format!("add.u64 %R7,%R15,{};", 8 * array),
            _ => format!("mad.wide.u32 %R7,%r15,{size},%data; add.u64 %R7,%R7,{start};"),
        };
        let register = format!("%{}{register}", letter(ty));
        match opcode {
            "ld" => format!("{address} ld.{ty} {register},[%R7];"),
            _ => format!("{address} st.{ty} [%R7],{register};"),
        }
    })
}

/// A vector loop in which each lane counts up or down to a bound of its own.
fn vector_loop() -> impl Strategy<Value = String> {
    let parts = (
        select(&["u32", "u64"][..]),
        select(&[32, 32, 1, -32][..]),
        8..40,
        any::<bool>(),
        own_access(),
    );
    parts.prop_map(|(ty, step, trips, leaves_if_equal, access)| {
        let [counter, bound] = [8, 9].map(|number| format!("%{}{number}", letter(ty)));
        let test = match leaves_if_equal {
            true => format!("setp.eq.{ty} %p6,{counter},{bound}; @!%p6 bra V#;"),
            false => format!("setp.ne.{ty} %p6,{bound},{counter}; @%p6 bra V#;"),
        };
        format!(
            "cvt.{ty}.u32 {counter},%r15; and.b32 %r7,%r0,3; add.u32 %r7,%r7,{trips}; cvt.{ty}.u32 {bound},%r7;
            mad.lo.{ty} {bound},{bound},{step},{counter};
            V#: {access} add.u32 %r1,%r1,1; add.{ty} {counter},{counter},{step}; {test}"
        )
    })
}

/// A statement without branches that shares nothing with other lanes.
fn private_statement() -> BoxedStrategy<String> {
    prop_oneof![
        8 => computation(),
        2 => linear_value(),
        3 => own_access(),
        1 => (0..3, computation()).prop_map(|(guard, text)| format!("@%p{guard} {text}")),
    ]
    .boxed()
}

/// Any statement that nests no other. `extra` are further ones.
pub(super) fn simple_statement(extra: &[String]) -> BoxedStrategy<String> {
    prop_oneof![
        11 => private_statement(),
        3 => scattered_access(),
        2 => counted_loop(),
        1 => vector_loop(),
        2 => select(extra.to_vec()),
    ]
    .boxed()
}

/// `simple` statements, in branches and loops that nest to `depth`. Each loop has a counter of its own.
pub(super) fn statements(depth: usize, simple: BoxedStrategy<String>) -> BoxedStrategy<String> {
    let statement = if depth == 0 {
        simple
    } else {
        let (inner, counter) = (statements(depth - 1, simple.clone()), 10 + depth);
        let choice = (0..3, inner.clone(), inner.clone())
            .prop_map(|(guard, a, b)| format!("@%p{guard} bra A#; {a} bra B#; A#: {b} B#:"));
        let repetition = (inner, 1..12).prop_map(move |(body, trips)| {
            format!(
                "mov.u32 %r{counter},{trips}; L#: {body} sub.u32 %r{counter},%r{counter},1;
                setp.ne.u32 %p6,%r{counter},0; @%p6 bra L#;"
            )
        });
        prop_oneof![6 => simple, 1 => choice, 1 => repetition].boxed()
    };
    prop::collection::vec(numbered(statement), 1..3 + 2 * depth)
        .prop_map(|all| all.concat())
        .boxed()
}

/// A function that starts from values that differ by lane, runs `body`, and ends by adding a hash
/// of its registers to the lane's word of the data.
pub(super) fn whole_function(head: &str, body: &str) -> String {
    let hash: String = [
        "cvt.u64.u16 %R7,%h",
        "cvt.u64.u32 %R7,%r",
        "mov.b64 %R7,%R",
        "mov.b32 %R7,%f",
        "mov.b64 %R7,%F",
    ]
    .iter()
    .flat_map(|read| {
        (0..3).map(move |index| format!("{read}{index}; mad.lo.u64 %R6,%R6,1000003,%R7;"))
    })
    .collect();
    let text = format!(
        ".local .align 8 .b8 %own[48]; cvta.local.u64 %R15,%own;
        mov.u32 %r15,%laneid; mad.wide.u32 %R14,%r15,24,%data; ld.u64 %R0,[%R14]; ld.v2.u32 {{%r0,%r1}},[%R14+8];
        ld.u16 %h0,[%R14+16]; cvt.rn.f64.s32 %F0,%r0; cvt.rn.f32.s16 %f0,%h0; setp.lt.s32 %p0,%r1,0;
        {body}
        {hash} @%p1 not.b64 %R6,%R6; atom.add.u64 _,[%R14+{}],%R6;",
        8 * WORDS
    );
    function(head, &text)
}

/// A reduction of the register 0 of some type across the warp, as one of the compilers writes it.
pub(super) fn reduction() -> impl Strategy<Value = String> {
    let operations = select(
        &[
            "add.f64", "mul.f64", "max.f64", "add.f32", "min.f32", "add.u64", "min.s64", "xor.b64",
            "add.s32", "max.u32", "sub.u32",
        ][..],
    );
    let directions = select(&["bfly", "down"][..]);
    (operations, directions, 0..3, 2..=5_u32).prop_map(|(operation, direction, form, stages)| {
        let letter = letter(&operation[4..]);
        let stage = |distance: &str| {
            let shuffle = |register| format!("shfl.sync.{direction}.b32 {register},{register},{distance},31,-1;");
            let shuffled = match (&operation[5..], form) {
                ("32", _) => format!("mov.b32 %a,%{letter}0; {} mov.b32 %{letter}1,%a;", shuffle("%a")),
                (_, 0 | 1) => format!(
                    "mov.b64 {{%a,%b}},%{letter}0; {} {} mov.b64 %{letter}1,{{%a,%b}};",
                    shuffle("%a"),
                    shuffle("%b")
                ),
                _ => format!(
                    "mov.b64 %R7,%{letter}0; cvt.u32.u64 %r6,%R7; mov.b64 {{%a,%r7}},%R7;
                    shfl.sync.{direction}.b32 %b,%r7,{distance},31,-1; shfl.sync.{direction}.b32 %a,%r6,{distance},31,-1;
                    cvt.u64.u32 %R8,%b; shl.b64 %R8,%R8,32; cvt.u64.u32 %R7,%a; or.b64 %R7,%R8,%R7; mov.b64 %{letter}1,%R7;"
                ),
            };
            format!("{{ .reg .u32 %a, %b; {shuffled} }} {operation} %{letter}0,%{letter}0,%{letter}1;")
        };
        match form {
            0 => format!(
                "mov.u32 %r8,1; mov.u32 %r9,{stages}; stage: {}
                add.u32 %r8,%r8,%r8; add.u32 %r9,%r9,-1; setp.ne.u32 %p6,%r9,0; @%p6 bra stage;",
                stage("%r8")
            ),
            _ => (0..stages).rev().map(|bit| stage(&(1 << bit).to_string())).collect(),
        }
    })
}

pub(super) fn private_statements() -> impl Strategy<Value = String> {
    let statement = prop_oneof![8 => private_statement(), 1 => vector_loop()];
    statements(2, statement.boxed())
}

/// Loads and stores of an array in local memory, whose indices and values are common to the lanes or not.
pub(super) fn local_accesses() -> impl Strategy<Value = String> {
    let values = || select(&["5", "%r14", "%r15", "%r1"][..]);
    let access = (values(), values(), any::<bool>()).prop_map(|(index, value, stores)| {
        let access = match stores {
            true => format!("st.u32 [%R7],{value};"),
            false => "ld.u32 %r2,[%R7]; mad.lo.u32 %r0,%r0,7,%r2;".to_owned(),
        };
        format!("and.b32 %r7,{index},3; mad.wide.u32 %R7,%r7,4,%R15; {access}")
    });
    prop::collection::vec(access, 2..8).prop_map(|accesses| accesses.concat())
}

/// Statements as GCC's OpenACC has them. Lanes other than the first branch around serial code on `%p4`, and get
/// registers from lane 0 by shuffles.
pub(super) fn serial_and_vector_statements() -> impl Strategy<Value = String> {
    let some = || prop::collection::vec(private_statement(), 1..4).prop_map(|all| all.concat());
    let broadcast = select(
        &[
            "shfl.sync.idx.b32 %r0,%r0,0,31,-1;",
            "shfl.sync.idx.b32 %r1,%r2,0,31,-1;",
            "shfl.sync.idx.b32 %r2,%r2,1,31,-1;",
            "{ .reg .u32 %a, %b; mov.b64 {%a,%b},%R1; shfl.sync.idx.b32 %a,%a,0,31,-1;
            shfl.sync.idx.b32 %b,%b,0,31,-1; mov.b64 %R1,{%a,%b}; }",
            "selp.u32 %r7,1,0,%p1; shfl.sync.idx.b32 %r7,%r7,0,31,-1; setp.ne.u32 %p1,%r7,0;",
        ][..],
    );
    // These give all lanes one value, or give lane 0 another in each trip.
    let common = || {
        select(
            &[
                "setp.eq.u32 %p1,1,0;",
                "and.b32 %r7,%r14,3; setp.eq.u32 %p1,%r7,0;",
                "and.b32 %r7,%r14,1; setp.eq.u32 %p1,%r7,0;",
                "mov.u32 %r0,%r14;",
                "mul.lo.u32 %r2,%r14,5;",
                "mul.wide.u32 %R1,%r14,9;",
            ][..],
        )
    };
    let serial = (common(), common(), some(), broadcast, any::<bool>()).prop_map(
        |(before, inside, further, broadcast, is_long)| {
            let further = if is_long { further.as_str() } else { "" };
            format!(
                "{before} @%p4 bra J#; {inside} {further} J#: bar.warp.sync -1; {broadcast}
                selp.u32 %r7,3,4,%p1; mad.lo.u32 %r3,%r3,%r7,%r1;"
            )
        },
    );
    let reduction = reduction().prop_map(|text| text.replace("stage", "stage#"));
    let statement = prop_oneof![4 => serial, 2 => some(), 1 => reduction];
    prop::collection::vec(numbered(statement), 1..4).prop_map(|all| all.concat())
}

/// Statements of a team whose warps meet at barriers. The tickets that warps draw show the order of their turns.
pub(super) fn statements_with_barriers() -> impl Strategy<Value = String> {
    let barrier = prop_oneof![
        8 => Just("bar.sync 0;"),
        2 => Just("bar.sync 1,%r12;"),
        1 => Just("{ .reg .u32 %n; bar.red.popc.u32 %n,0,%p0; }"),
        1 => Just("bar.red.popc.u32 %r7,0,%p0; add.u32 %r3,%r3,%r7;"),
        1 => Just("@%p3 bra U#; { .reg .u32 %n; bar.red.popc.u32 %n,0,%p0; } bra V#; U#: bar.red.popc.u32 %r7,0,%p0; add.u32 %r3,%r3,%r7; V#:"),
    ];
    let work = select(
        &[
            "",
            "atom.add.u32 %r7,[%data+8],1; mad.lo.u32 %r3,%r3,5,%r7;",
            "mad.wide.u32 %R7,%r14,256,%data; mad.wide.u32 %R7,%r13,8,%R7; ld.u32 %r7,[%R7]; add.u32 %r3,%r3,%r7;",
            "ld.u32 %r7,[%R15]; add.u32 %r3,%r3,%r7; st.u32 [%R15],%r14;",
            "@%p3 bra W#; mov.u32 %r8,%r14; X#: add.u32 %r3,%r3,%r8; sub.u32 %r8,%r8,1; setp.ne.u32 %p6,%r8,0; @%p6 bra X#; W#:",
        ][..],
    );
    let statement = (work, barrier).prop_map(|(work, barrier)| format!("{work} {barrier}"));
    prop::collection::vec(numbered(statement), 1..5).prop_map(|all| all.concat())
}

/// A load and a store of adjacent elements. Halfway through a [`LONG_LOOP`] the load comes near the store.
pub(super) fn shifted_copy() -> impl Strategy<Value = String> {
    let types = || select(&[("u32", 4_i64), ("u64", 8)][..]);
    let shifts = select(
        &[
            -256_i64, -248, -128, -120, -8, 0, 0, 0, 8, 120, 128, 248, 256,
        ][..],
    );
    (types(), types(), shifts).prop_map(|((loaded, loaded_size), (stored, stored_size), shift)| {
        format!(
            "shr.u32 %r7,%r14,8; mad.wide.u32 %R8,%r7,2048,%data; mad.wide.u32 %R8,%r15,{loaded_size},%R8;
            mad.wide.u32 %R7,%r15,{stored_size},%data; ld.{loaded} %R1,[%R8+{}]; mad.lo.u64 %R0,%R0,3,%R1;
            st.{stored} [%R7+4096],%R0;",
            4096 + shift
        )
    })
}
