// SPDX-License-Identifier: MIT OR Apache-2.0

//! The attributes that `vsched` exports as `main` and `test`, and documents.

use proc_macro::TokenStream;
use proc_macro2::TokenStream as Tokens;
use quote::quote;
use syn::parse::{Parse, ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::{Error, Expr, Ident, ItemFn, Result, ReturnType, Token};

#[allow(missing_docs)]
#[proc_macro_attribute]
pub fn main(settings: TokenStream, function: TokenStream) -> TokenStream {
    expand(Entry::Main, settings.into(), function.into()).into()
}

#[allow(missing_docs)]
#[proc_macro_attribute]
pub fn test(settings: TokenStream, function: TokenStream) -> TokenStream {
    expand(Entry::Test, settings.into(), function.into()).into()
}

#[derive(Clone, Copy)]
enum Entry {
    Main,
    Test,
}

/// `name` or `name = value`, as a call of the builder's method. The compiler checks the rest.
struct Setting(Tokens);

impl Parse for Setting {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let name: Ident = input.parse().map_err(|error| {
            let text = "expected a method of `vsched::RuntimeBuilder`, as `name` or `name = value`";
            Error::new(error.span(), text)
        })?;
        let equals: Option<Token![=]> = input.parse()?;
        let value = equals.map(|_| input.parse::<Expr>()).transpose()?;
        Ok(Self(quote!(.#name(#value))))
    }
}

fn expand(entry: Entry, settings: Tokens, function: Tokens) -> Tokens {
    try_expand(entry, settings, function).unwrap_or_else(Error::into_compile_error)
}

fn try_expand(entry: Entry, settings: Tokens, function: Tokens) -> Result<Tokens> {
    let settings = Punctuated::<Setting, Token![,]>::parse_terminated.parse2(settings)?;
    let settings = settings.into_iter().map(|Setting(call)| call);
    let ItemFn {
        attrs,
        vis,
        modifiers,
        sig,
        block,
    } = syn::parse2(function)?;
    modifiers.require_empty()?;
    if sig.asyncness.is_none() {
        let text = "this must be an `async fn`: add `async`";
        return Err(Error::new_spanned(sig.fn_token, text));
    }
    if !sig.inputs.is_empty() || !sig.generics.params.is_empty() {
        let text = "this takes no parameters: remove them, or call `vsched::run` yourself";
        return Err(Error::new_spanned(sig, text));
    }

    let name = &sig.ident;
    let (mark, builder, run) = match entry {
        Entry::Main => (None, quote!(Runtime::builder), quote!(main)),
        Entry::Test => (
            Some(quote!(#[::core::prelude::v1::test])),
            quote!(entry::test_builder),
            quote!(test),
        ),
    };
    let call = quote!(::vsched::entry::#run(::vsched::#builder() #(#settings)*, #name));
    // A test that should panic must return nothing.
    let (output, call) = match (entry, &sig.output) {
        (Entry::Test, ReturnType::Default) => (None, quote!(let _ = #call;)),
        _ => (Some(quote!(-> ::std::process::ExitCode)), call),
    };
    Ok(quote! {
        #mark
        #(#attrs)*
        #vis fn #name() #output {
            #sig #block
            #call
        }
    })
}

#[cfg(test)]
mod tests {
    use super::{Entry, expand};
    use quote::quote;

    #[test]
    fn misuse_names_its_remedy() {
        let good = quote! { async fn main() {} };
        for (settings, function, remedy) in [
            (quote!(), quote! { fn main() {} }, "add `async`"),
            (quote!(), quote! { async fn main(a: u8) {} }, "remove them"),
            (quote!(), quote! { async fn main<T>() {} }, "remove them"),
            (quote!("robot"), good.clone(), "`name = value`"),
            (quote!(domain =), good, "expected an expression"),
        ] {
            let output = expand(Entry::Main, settings, function).to_string();
            assert!(
                output.contains("compile_error") && output.contains(remedy),
                "{output}"
            );
        }
    }
}
