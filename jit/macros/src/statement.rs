//! Blocks and statements, and the state that translating them keeps.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Block, Expr, Ident, Item, Lifetime, Local, Pat, Result, Stmt, Type};

use crate::unsupported;
use crate::views::KnownView;

pub(crate) struct Translator {
    /// The variables in scope. Any other path is a constant.
    pub variables: Vec<Ident>,
    /// Those of the variables that are spelt out as views, each with its place among them.
    pub views: Vec<(usize, KnownView)>,
    /// What `break` and `continue` can leave, innermost last.
    pub targets: Vec<Target>,
    pub function_exit: Ident,
    temporaries: usize,
}

pub(crate) struct Target {
    pub label: Option<Lifetime>,
    pub exit: Ident,
    /// The exit of one pass. A labelled block has none.
    pub next: Option<Ident>,
}

/// The type of a traced value. References are erased: a reference to a place is that place.
pub(crate) fn traced_type(ty: &Type) -> Result<TokenStream> {
    match ty {
        Type::Reference(reference) => traced_type(&reference.elem),
        Type::Slice(_) => {
            Err(unsupported(ty, "slices", "take a `&View<T>`, or an array of fixed length"))
        }
        Type::ImplTrait(_) | Type::TraitObject(_) | Type::FnPtr(_) | Type::Ptr(_) => {
            Err(unsupported(
                ty,
                "such types",
                "use numbers, arrays, tuples, structs and views, generic if need be",
            ))
        }
        _ => Ok(quote_spanned!(ty.span()=> ::kernweave::__private::Expr<#ty>)),
    }
}

impl Translator {
    pub fn new() -> Self {
        let function_exit = Ident::new("exit", Span::mixed_site());
        let (variables, views, targets) = Default::default();
        Self { variables, views, targets, function_exit, temporaries: 0 }
    }

    /// A name that the user's code cannot see.
    pub fn temporary(&mut self) -> Ident {
        self.temporaries += 1;
        format_ident!("t{}", self.temporaries, span = Span::mixed_site())
    }

    /// Forgets afterwards the variables that `translate` declares.
    pub fn scoped<T>(&mut self, translate: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outer = self.variables.len();
        translate(self).inspect(|_| {
            self.variables.truncate(outer);
            self.views.retain(|view| view.0 < outer);
        })
    }

    pub fn block(&mut self, block: &Block) -> Result<TokenStream> {
        self.scoped(|this| {
            let (tail, statements) = match block.stmts.split_last() {
                Some((
                    tail @ (Stmt::Expr(_, None)
                    | Stmt::Macro(syn::StmtMacro { semi_token: None, .. })),
                    rest,
                )) => (Some(tail), rest),
                _ => (None, &block.stmts[..]),
            };
            let statements: Vec<_> = statements
                .iter()
                .map(|statement| this.statement(statement))
                .collect::<Result<_>>()?;
            let tail = match tail {
                Some(Stmt::Expr(tail, _)) => this.value(tail)?,
                Some(Stmt::Macro(tail)) => this.std_macro(&tail.mac)?,
                // The original has been checked, so this is `()` unless it is never reached.
                _ => quote_spanned!(block.span()=> __kw::zeroed()),
            };
            Ok(quote_spanned!(block.span()=> { #(#statements)* #tail }))
        })
    }

    fn statement(&mut self, statement: &Stmt) -> Result<TokenStream> {
        let (value, is_unit) = match statement {
            Stmt::Local(local) => return self.local(local),
            Stmt::Item(item @ (Item::Const(_) | Item::Use(_) | Item::Type(_))) => {
                return Ok(quote!(#item));
            }
            Stmt::Item(item) => {
                return Err(unsupported(item, "nested items", "move this out of the function"));
            }
            Stmt::Macro(call) => (self.std_macro(&call.mac)?, true),
            Stmt::Expr(expression, _) => {
                use Expr::{Block, Break, Continue, If, Loop, Match, Return, Unsafe};
                let open_type = matches!(
                    expression,
                    Block(_)
                        | Break(_)
                        | Continue(_)
                        | If(_)
                        | Loop(_)
                        | Match(_)
                        | Return(_)
                        | Unsafe(_)
                );
                (self.value(expression)?, open_type)
            }
        };
        Ok(if is_unit { quote!(let _: __kw::Expr<()> = #value;) } else { quote!(#value;) })
    }

    fn local(&mut self, local: &Local) -> Result<TokenStream> {
        let (pattern, ty) = match &local.pat {
            Pat::Type(typed) => (&*typed.pat, traced_type(&typed.ty)?),
            pattern => (pattern, quote!(_)),
        };
        // No tuple is made only to be taken apart, so its elements may be views and references.
        if let (Pat::Tuple(patterns), Some(Expr::Tuple(values))) = (
            &local.pat,
            local.init.as_ref().filter(|init| init.diverge.is_none()).map(|init| &*init.expr),
        ) && patterns.elems.len() == values.elems.len()
        {
            let (names, values): (Vec<_>, _) = (
                values.elems.iter().map(|_| self.temporary()).collect(),
                self.values(&values.elems)?,
            );
            let bind = |(pattern, name)| self.bind(pattern, &quote!(#name));
            let bindings: Vec<_> =
                patterns.elems.iter().zip(&names).map(bind).collect::<Result<_>>()?;
            return Ok(quote!(#(let #names = #values;)* #(#bindings)*));
        }
        let value = match (&local.init, pattern) {
            (Some(init), _) if init.diverge.is_some() => {
                return Err(unsupported(local, "`let … else`", "use `match`"));
            }
            (Some(init), _) => self.value(&init.expr)?,
            (None, Pat::Ident(binding)) => {
                let name = &binding.ident;
                self.variables.push(name.clone());
                return Ok(
                    quote_spanned!(name.span()=> let #name: #ty = __kw::variable(__kw::zeroed());),
                );
            }
            (None, _) => {
                return Err(unsupported(
                    local,
                    "pattern without a value",
                    "declare each variable on its own",
                ));
            }
        };
        let whole = self.temporary();
        let bindings = self.bind(pattern, &quote!(#whole))?;
        self.note_view(pattern, KnownView::of_local(local));
        Ok(quote!(let #whole: #ty = #value; #bindings))
    }
}
